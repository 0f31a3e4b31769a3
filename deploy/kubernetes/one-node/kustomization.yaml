# One node on its embedded store. It needs the secrets quorate-tls and quorate-admin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: quorate
resources: [quorate.yaml]
configMapGenerator:
  - name: quorate
    files: [quorate.toml]
