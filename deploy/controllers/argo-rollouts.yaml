# Argo Rollouts 1.8 or later steps a config's canary along with the image's. Start a rollout under
# plan.toml, then change the Deployment's pod template. A change of the template alone passes each
# analysis. docs/controllers.md has the setup.

# Takes one step. A pending outcome is inconclusive, and is asked again for ten minutes.
# It comes first, since a Rollout is degraded while its template is missing.
apiVersion: argoproj.io/v1alpha1
kind: AnalysisTemplate
metadata:
  name: quorate
spec:
  args:
    - name: rollout
    - name: revision
    - name: step
    - { name: weight, value: 0% }
    - name: token
      valueFrom: { secretKeyRef: { name: quorate-controller, key: token } }
  metrics:
    - name: step
      interval: 10s
      count: 60
      inconclusiveLimit: 60
      consecutiveSuccessLimit: 1
      successCondition: result == "pass"
      failureCondition: result == "fail"
      provider:
        web:
          method: POST
          url: https://quorate-registry.quorate.svc:9080/v1/configs/shop.checkout/argo
          # Argo calls nothing when it aborts, so the weight expires.
          body: >-
            {"rollout": "{{args.rollout}}", "revision": "{{args.revision}}", "step": "{{args.step}}",
            "weight": "{{args.weight}}", "expires_after": "20m"}
          jsonPath: "{$.outcome}"
          headers: [{ key: Authorization, value: "Bearer {{args.token}}" }]
---
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata:
  name: checkout
spec:
  replicas: 2
  selector:
    matchLabels: { app: checkout }
  # The Deployment of ../kubernetes/checkout.yaml, with its annotation.
  workloadRef: { apiVersion: apps/v1, kind: Deployment, name: checkout, scaleDown: onsuccess }
  strategy:
    canary:
      steps:
        - analysis:
            templates: &quorate [{ templateName: quorate }]
            args:
              - &rollout { name: rollout, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
              - &revision { name: revision, valueFrom: { podTemplateHashValue: Latest } }
              - { name: step, value: start }
        - setWeight: 10
        - analysis:
            templates: *quorate
            args: [*rollout, *revision, { name: step, value: weight }, { name: weight, value: 10% }]
        - pause: { duration: 5m }
        - analysis:
            templates: *quorate
            args: [*rollout, *revision, { name: step, value: verdict }]
        - setWeight: 50
        - analysis:
            templates: *quorate
            args: [*rollout, *revision, { name: step, value: weight }, { name: weight, value: 50% }]
        - pause: { duration: 5m }
        - analysis:
            templates: *quorate
            args: [*rollout, *revision, { name: step, value: verdict }]
        - analysis:
            templates: *quorate
            args: [*rollout, *revision, { name: step, value: promote }]
