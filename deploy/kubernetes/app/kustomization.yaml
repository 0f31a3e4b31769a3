# An application under the agent. It needs the secret checkout-quorate: a token and ca.crt.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [checkout.yaml]
