//! The fence, for an application that has none: a proxy that admits, forwards and echoes.

use std::{io, net::TcpListener, sync::Arc};

use axum::http::{HeaderValue, StatusCode};
use quorate_policies::{requests::Fenced, values::Span};
use quorate_router::relay::{
    Call, Edit, Failure, Handler, Limits, Listener, Options, Refusal, Relay, ServerTls, Timeouts,
};
use quorate_sdk::{Instance, headers, raw_stamp};

use crate::app::{App, Target};

/// Routes have their own timeouts, and a router that gives up ends the request here too.
const PATIENT: Timeouts = Timeouts {
    connect: Span::from_secs(2),
    response: Span::from_secs(86_400),
    stream: Span::from_secs(86_400),
};

pub struct Gate(pub Instance<App>);

impl Handler for Gate {
    async fn handle(&self, call: &mut Call) {
        if let Err(fenced) = self.pass(call).await {
            let status = fenced.status(call.request().headers.contains_key(headers::GENERATION));
            let reason = HeaderValue::try_from(fenced.to_string()).ok();
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::MISDIRECTED_REQUEST);
            call.reply(status, &[Edit::set(headers::REFUSED, reason.as_ref())], "")
                .await;
        }
    }
}

impl Gate {
    pub fn open(
        self,
        socket: TcpListener,
        server_tls: Option<ServerTls>,
        threads: usize,
    ) -> io::Result<Relay> {
        let tls = server_tls.is_some();
        // Whatever a router let through must fit, with the fields that it added.
        let limits = Limits {
            header_bytes: 1000 << 10,
            ..Limits::default()
        };
        let options = Options {
            limits,
            server_tls,
            ..Options::default()
        };
        Relay::start(
            Arc::new(self),
            vec![Listener { socket, tls }],
            threads,
            options,
        )
    }

    async fn pass(&self, call: &mut Call) -> Result<(), Fenced> {
        let app = self.0.admit(raw_stamp(&call.request().headers))?;
        let target = app.target.load_full().ok_or(Fenced::AppDown)?;
        let [generation, digest, instance, boot] = app
            .echo()
            .each_ref()
            .map(|(name, value)| Edit::set(name.clone(), value));
        let echo = [
            generation,
            digest,
            instance,
            boot,
            Edit::remove(headers::REFUSED),
        ];
        target
            .cut
            .run_until_cancelled(relay(call, &target, &echo))
            .await
            .unwrap_or(Ok(()))
    }
}

async fn relay(call: &mut Call, target: &Target, echo: &[Edit<'_>]) -> Result<(), Fenced> {
    match call.send(&target.upstream, &PATIENT, &[]).await {
        Ok(answer) => drop(call.forward(answer, echo).await),
        Err(Failure::Unreached(_)) => return Err(Fenced::AppDown),
        // Breaking the link in turn lets the router retry the request if it is idempotent.
        Err(failure) if failure.is_upstreams_fault() => {}
        Err(failure) => call.refuse(&Refusal::from(&failure), echo).await,
    }
    Ok(())
}
