static_resources:
  listeners:
    - address: { socket_address: { address: 127.0.0.1, port_value: @clear_port@ } }
      filter_chains:
        - filters: &filters
            - name: http
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: clients
                use_remote_address: true
                upgrade_configs: [{ upgrade_type: websocket }]
                always_set_request_id_in_response: true
                access_log: [@log@]
                http_filters:
                  - name: router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                      suppress_envoy_headers: true
                route_config:
                  response_headers_to_remove: [x-config-digest]
                  virtual_hosts:
                    - name: any
                      domains: ["*"]
                      routes:
                        - match: { prefix: / }
                          route:
                            timeout: 0s
                            weighted_clusters:
                              clusters:
                                - name: instances
                                  weight: 90
                                  metadata_match: { filter_metadata: { envoy.lb: { generation: "1" } } }
                                  request_headers_to_add:
                                    - header: { key: x-config-generation, value: "1" }
                                    - header: { key: x-config-digest, value: "@digest1@" }
                                - name: instances
                                  weight: 10
                                  metadata_match: { filter_metadata: { envoy.lb: { generation: "2" } } }
                                  request_headers_to_add:
                                    - header: { key: x-config-generation, value: "2" }
                                    - header: { key: x-config-digest, value: "@digest2@" }
    - address: { socket_address: { address: 127.0.0.1, port_value: @tls_port@ } }
      filter_chains:
        - filters: *filters
          transport_socket:
            name: tls
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
              common_tls_context:
                alpn_protocols: [h2, http/1.1]
                tls_certificates:
                  - { certificate_chain: { filename: "@pem@" }, private_key: { filename: "@pem@" } }
  clusters:
    - name: instances
      connect_timeout: 2s
      circuit_breakers: { thresholds: [{ max_connections: 11000, max_requests: 11000 }] }
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { @version@_protocol_options: {} }
      lb_policy: LEAST_REQUEST
      lb_subset_config: { list_as_any: true, subset_selectors: [{ keys: [generation] }] }
      load_assignment:
        cluster_name: instances
        endpoints: [{ lb_endpoints: [@servers@] }]
