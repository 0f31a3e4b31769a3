apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quorate
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: quorate }
