# Argo Rollouts 1.8 or later steps a config's canary. Publish with plan.toml, then put the generation
# in the pod template's label. The secret quorate-controller holds a controller's token.
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: checkout-a
spec:
  replicas: 2
  selector:
    matchLabels: { app: checkout-a }
  template:
    metadata:
      labels: { app: checkout-a, generation: "2" }
    spec:
      # As in ../kubernetes/app/checkout.yaml.
      containers: [{ name: checkout, image: checkout }]
  strategy:
    canary:
      steps:
        - analysis:
            templates: [{ templateName: quorate-state }]
            args:
              - &generation
                name: generation
                valueFrom: { fieldRef: { fieldPath: spec.template.metadata.labels.generation } }
              - { name: state, value: CANARY }
        - analysis:
            templates: [{ templateName: quorate-weight }]
            args: [*generation, { name: weight, value: 10% }]
        - pause: { duration: 5m }
        - analysis:
            templates: [{ templateName: quorate-verdict }]
            args: [*generation]
        - analysis:
            templates: [{ templateName: quorate-weight }]
            args: [*generation, { name: weight, value: 50% }]
        - pause: { duration: 5m }
        - analysis:
            templates: [{ templateName: quorate-verdict }]
            args: [*generation]
        - analysis:
            templates: [{ templateName: quorate-advance }]
            args: [*generation]
        - analysis:
            templates: [{ templateName: quorate-state }]
            args: [*generation, { name: state, value: COMPLETE }]
---
# Waits for the rollout to reach a state.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: quorate-state
spec:
  args:
    - name: generation
    - name: state
    - name: token
      valueFrom: { secretKeyRef: { name: quorate-controller, key: token } }
  metrics:
    - name: state
      interval: 10s
      count: 60
      inconclusiveLimit: 60
      consecutiveSuccessLimit: 1
      successCondition: result == "{{args.state}}"
      failureCondition: result in ["ABORTED", "FAILED", "SUPERSEDED", "ROLLED_BACK"]
      provider:
        web:
          url: https://quorate.quorate.svc:9080/v1/configs/checkout/verdict?generation={{args.generation}}
          jsonPath: "{$.state}"
          headers: [{ key: Authorization, value: "Bearer {{args.token}}" }]
---
# Argo calls nothing when it aborts, so the weight expires.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: quorate-weight
spec:
  args:
    - name: generation
    - name: weight
    - name: token
      valueFrom: { secretKeyRef: { name: quorate-controller, key: token } }
  metrics:
    - name: weight
      provider:
        web:
          method: PUT
          url: https://quorate.quorate.svc:9080/v1/configs/checkout/weight
          body: '{"weight": "{{args.weight}}", "expires_after": "20m", "expect_generation": {{args.generation}}}'
          headers: [{ key: Authorization, value: "Bearer {{args.token}}" }]
---
# A pending verdict is inconclusive, and is asked again.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: quorate-verdict
spec:
  args:
    - name: generation
    - name: token
      valueFrom: { secretKeyRef: { name: quorate-controller, key: token } }
  metrics:
    - name: verdict
      interval: 10s
      count: 60
      inconclusiveLimit: 60
      consecutiveSuccessLimit: 1
      successCondition: result == "pass"
      failureCondition: result == "fail"
      provider:
        web:
          url: https://quorate.quorate.svc:9080/v1/configs/checkout/verdict?generation={{args.generation}}
          jsonPath: "{$.outcome}"
          headers: [{ key: Authorization, value: "Bearer {{args.token}}" }]
---
# Ends the manual stage. The pointer still waits for quorum.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: quorate-advance
spec:
  args:
    - name: generation
    - name: token
      valueFrom: { secretKeyRef: { name: quorate-controller, key: token } }
  metrics:
    - name: advance
      provider:
        web:
          method: POST
          url: https://quorate.quorate.svc:9080/v1/configs/checkout/orders
          body: '{"action": "advance", "reason": "Argo Rollouts", "expect_generation": {{args.generation}}}'
          headers: [{ key: Authorization, value: "Bearer {{args.token}}" }]
