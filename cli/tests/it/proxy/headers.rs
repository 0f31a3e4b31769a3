//! Which fields cross the proxy, and which a client or an application cannot forge.

use super::{
    Rig, WAYS, Way, both_ways, curl,
    raw::{Message, Origin},
};

#[tokio::test(flavor = "multi_thread")]
async fn hop_by_hop_fields_stay_behind_both_ways_and_others_cross_untouched() {
    let hops =
        "X-Hop: 1\r\nKeep-Alive: timeout=5\r\nProxy-Connection: keep-alive\r\nUpgrade: h2c\r\n";
    let kept = "x-MiXed: café\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nX-Empty: \r\n";
    let lines = format!("Connection: x-hop, Upgrade\r\n{hops}{kept}");
    let sent_back = lines.clone();
    let origin = Origin::start(move |request, link| {
        link.answer(request, "200 OK", &sent_back, &request.head)
    });
    both_ways(&origin, async |rig| {
        let response = rig.get(
            "/",
            &format!("{lines}TE: gzip\r\nProxy-Authorization: secret\r\n"),
        );
        for message in [&response, &response.mirrored()] {
            for name in [
                "x-hop",
                "keep-alive",
                "proxy-connection",
                "upgrade",
                "te",
                "proxy-authorization",
            ] {
                assert_eq!(message.field(name), None, "{name}");
            }
            assert!(message.head.contains(kept), "{}", message.head);
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_can_neither_forge_a_stamp_nor_remove_it() {
    both_ways(&Origin::mirror(), async |rig| {
        let forged = "X-Config-Generation: 9\r\nX_Config_Generation: 9\r\nX-Config-Digest: sha256:0\r\n\
            X-Config-Instance: other\r\nX-Config-Boot: 1\r\nX-Config-Refused: no\r\n\
            Connection: X-Config-Generation, X-Config-Digest, X-Request-Id, X-Forwarded-For, Host\r\n";
        let response = rig.get("/", forged);
        let seen = response.mirrored();
        let digest = rig.fleet.status().await["active"]["digest"].clone();
        assert_eq!(seen.field("x-config-generation"), Some("1"));
        assert_eq!(seen.field("x-config-digest"), digest.as_str());
        assert_eq!(seen.field("x-config-instance"), Some("web-1"));
        assert_eq!(seen.field("x-request-id"), response.field("x-request-id"));
        assert_eq!((seen.field("host"), seen.field("x-forwarded-for")), (Some("shop"), Some("127.0.0.1")));
        for name in ["x_config_generation", "x-config-boot", "x-config-refused"] {
            assert_eq!(seen.field(name), None, "{name}");
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_trusted_client_learns_who_served_it() {
    let origin = Origin::start(|request, link| {
        link.answer(
            request,
            "200 OK",
            "X-Config-Boot: made-up\r\nX-Config-Refused: no\r\n",
            "",
        );
    });
    for way in WAYS {
        let settings = "trusted_proxies = ['127.0.0.1']\ntrusted_clients = ['192.0.2.0/24']";
        let rig = Rig::with(way, origin.address, settings, "").await;
        let shown = |response: &Message| {
            ["generation", "digest", "instance", "boot", "refused"].map(|name| {
                response
                    .field(&format!("x-config-{name}"))
                    .is_some_and(|value| value != "made-up")
            })
        };
        let trusted = rig.get("/", "X-Forwarded-For: 192.0.2.7\r\n");
        assert_eq!(shown(&trusted), [true, true, true, true, false]);
        // The proxy appends the true address to whatever the client claimed.
        for chain in ["192.0.2.7, 198.51.100.1", "192.0.2.7, unknown"] {
            let response = rig.get("/", &format!("X-Forwarded-For: {chain}\r\n"));
            assert_eq!(shown(&response), [true, false, false, false, false]);
            assert_eq!(response.field("x-config-boot"), None);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn forwarding_fields_are_believed_only_from_a_trusted_proxy() {
    let origin = Origin::mirror();
    let claims = "X-Forwarded-For: 192.0.2.7\r\nX-Forwarded-Proto: https\r\nX-Forwarded-Host: bank\r\n\
        X-Forwarded-Port: 443\r\nX-Real-IP: 192.0.2.7\r\nForwarded: for=192.0.2.7\r\n";
    let names = [
        "x-forwarded-for",
        "x-forwarded-proto",
        "x-forwarded-host",
        "x-forwarded-port",
        "x-real-ip",
        "forwarded",
    ];
    let believed = "192.0.2.7, 127.0.0.1|https|bank|443|192.0.2.7|for=192.0.2.7";
    for way in WAYS {
        // The gate tells the application the client's true address.
        let disbelieved = match way {
            Way::Router => "127.0.0.1|http|shop|||",
            Way::RouterAndGate => "127.0.0.1|http|shop||127.0.0.1|",
        };
        for (settings, expected) in [
            ("", disbelieved),
            ("trusted_proxies = ['127.0.0.0/8']", believed),
        ] {
            let seen = Rig::with(way, origin.address, settings, "")
                .await
                .get("/", claims)
                .mirrored();
            assert_eq!(
                names
                    .map(|name| seen.field(name).unwrap_or_default())
                    .join("|"),
                expected
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_http_2_request_reaches_an_http_1_origin_with_one_cookie_and_a_host() {
    both_ways(&Origin::mirror(), async |rig| {
        let url = format!("http://{}/a?b", rig.address());
        let cookies = [
            "-H",
            "Cookie: a=1",
            "-H",
            "X-Between: 1",
            "-H",
            "Cookie: b=2",
        ];
        let body = curl(
            &[
                &["--http2-prior-knowledge", "-d", "sent", &url],
                &cookies[..],
            ]
            .concat(),
        );
        let seen = Message {
            body,
            ..Message::default()
        }
        .mirrored();
        assert_eq!((seen.subject(), &*seen.body), ("/a?b", "sent"));
        assert_eq!(seen.field("cookie"), Some("a=1; b=2"));
        assert_eq!(seen.field("host"), Some(&*rig.address().to_string()));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn trace_context_and_a_plain_request_id_pass_through() {
    both_ways(&Origin::mirror(), async |rig| {
        let parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
        let response = rig.get(
            "/",
            &format!("traceparent: {parent}\r\ntracestate: a=1\r\nX-Request-Id: order-7\r\n"),
        );
        let seen = response.mirrored();
        assert_eq!(
            (seen.field("traceparent"), seen.field("tracestate")),
            (Some(parent), Some("a=1"))
        );
        assert_eq!(response.field("x-request-id"), Some("order-7"));
        let replaced = rig.get("/", "X-Request-Id: <script>\r\n");
        assert_eq!(replaced.field("x-request-id").map(str::len), Some(32));
    })
    .await;
}
