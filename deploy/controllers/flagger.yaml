# Flagger steps a config's canary while it analyses a new revision of the Deployment.
# Publish with plan.toml, then change the pod template, such as an annotation with the generation.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: checkout-a
spec:
  # No mesh: quorate's routers split the traffic.
  provider: kubernetes
  targetRef: { apiVersion: apps/v1, kind: Deployment, name: checkout-a }
  service: { port: 7001 }
  analysis:
    interval: 1m
    iterations: 6
    threshold: 3
    webhooks:
      - name: wait for a manual stage
        type: confirm-rollout
        url: https://quorate.quorate.svc:9080/v1/configs/checkout/flagger/confirm-rollout
        # quorate token create flagger --role controller --config checkout
        metadata: &access
          token: REPLACE_ME
      - name: raise the weight
        type: rollout
        url: https://quorate.quorate.svc:9080/v1/configs/checkout/flagger/rollout
        metadata:
          <<: *access
          step: 10%
          max: 50%
          expires_after: 10m
      - name: follow a failure
        type: rollback
        url: https://quorate.quorate.svc:9080/v1/configs/checkout/flagger/rollback
        metadata: *access
      - name: promote on quorum
        type: confirm-promotion
        url: https://quorate.quorate.svc:9080/v1/configs/checkout/flagger/confirm-promotion
        metadata: *access
      - name: abort after a failure
        type: post-rollout
        url: https://quorate.quorate.svc:9080/v1/configs/checkout/flagger/post-rollout
        metadata: *access
