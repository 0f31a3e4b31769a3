# Flagger steps a config's canary while it analyses a new revision of the Deployment.
# Start a rollout under plan.toml, then change the pod template. A change of the template alone
# passes each hook. docs/controllers.md has the setup.
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: checkout
spec:
  # No mesh: quorate's routers split the traffic.
  provider: kubernetes
  targetRef: { apiVersion: apps/v1, kind: Deployment, name: checkout }
  # Flagger takes over the Service of this name, so it is not the one that leads to the routers.
  service: { name: checkout-pods, port: 8080 }
  analysis:
    interval: 1m
    iterations: 6
    threshold: 3
    webhooks:
      - name: wait for a manual stage
        type: confirm-rollout
        url: https://quorate-registry.quorate.svc:9080/v1/configs/shop.checkout/flagger/confirm-rollout
        # quorate token create flagger --role controller --config shop.checkout
        metadata: &access
          token: REPLACE_ME
      - name: raise the weight
        type: rollout
        url: https://quorate-registry.quorate.svc:9080/v1/configs/shop.checkout/flagger/rollout
        metadata:
          <<: *access
          step: 10%
          max: 50%
          expires_after: 10m
      - name: follow a failure
        type: rollback
        url: https://quorate-registry.quorate.svc:9080/v1/configs/shop.checkout/flagger/rollback
        metadata: *access
      - name: promote on quorum
        type: confirm-promotion
        url: https://quorate-registry.quorate.svc:9080/v1/configs/shop.checkout/flagger/confirm-promotion
        metadata: *access
      - name: abort after a failure
        type: post-rollout
        url: https://quorate-registry.quorate.svc:9080/v1/configs/shop.checkout/flagger/post-rollout
        metadata: *access
