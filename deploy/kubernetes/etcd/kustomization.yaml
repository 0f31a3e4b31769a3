# Three nodes on an etcd that you run, not the cluster's own. Beside the secrets of ../one-node it
# needs quorate-etcd: a client certificate, and etcd's authority.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: quorate
resources: [../one-node, disruptions.yaml]
patches:
  - path: nodes.yaml
