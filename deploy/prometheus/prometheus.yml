global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

# /metrics needs no token. List every node, since only the leader reports on rollouts.
scrape_configs:
  - job_name: quorate
    scheme: https
    tls_config: { ca_file: ca.crt }
    static_configs:
      - targets: ["quorate.example.com:9080"]
  - job_name: quorate-router
    static_configs:
      - targets: ["router.example.com:9081"]
