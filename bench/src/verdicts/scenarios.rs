//! The releases that must be stopped, and those that must ship.

use super::{
    scenario::{Clients, Expect, Loop, Outage, Phase, Scenario},
    shop::{Effect, Effect::*, Rule},
};

fn on(path: &str, effect: Effect) -> Rule {
    Rule {
        path: path.to_owned(),
        ..effect.into()
    }
}

fn in_zone(zone: &str, rule: impl Into<Rule>) -> Rule {
    Rule {
        zone: Some(zone.to_owned()),
        ..rule.into()
    }
}

fn of_requests(share_of_requests: f64, rule: impl Into<Rule>) -> Rule {
    Rule {
        share_of_requests,
        ..rule.into()
    }
}

fn of_users(percent_of_users: u32, rule: impl Into<Rule>) -> Rule {
    Rule {
        percent_of_users,
        ..rule.into()
    }
}

fn release(name: &'static str, expect: Expect, rule: impl Into<Rule>) -> Scenario {
    Scenario {
        name,
        expect,
        before: Vec::new(),
        after: vec![rule.into()],
        background: Vec::new(),
        clients: Clients::Keyed(1000),
        looping: None,
        outage: None,
        may_change: None,
    }
}

fn good(name: &'static str) -> Scenario {
    release(name, Expect::Ships, Reworded)
}

impl Scenario {
    fn beside(mut self, background: Rule) -> Self {
        self.background.push(background);
        self
    }

    fn before(mut self, rule: Rule) -> Self {
        self.before.push(rule);
        self
    }

    fn with(self, clients: Clients) -> Self {
        Self { clients, ..self }
    }

    fn allowing(self, may_change: &'static str) -> Self {
        let may_change = Some(may_change);
        Self { may_change, ..self }
    }

    fn looping(self, phase: Phase, request: &'static str, adjust: fn(&mut Loop)) -> Self {
        let (method, path) = request.split_once(' ').expect("a method and a path");
        let mut looping = Loop {
            phase,
            method,
            path,
            rotates_keys: false,
            has_own_address: false,
            uploads_slowly: false,
        };
        adjust(&mut looping);
        let looping = Some(looping);
        Self { looping, ..self }
    }

    fn outage(self, phase: Phase, share: f64) -> Self {
        let outage = Some(Outage { phase, share });
        Self { outage, ..self }
    }
}

#[rustfmt::skip]
pub fn all() -> Vec<Scenario> {
    use Expect::*;
    use Phase::{Canary, Guard};
    let noise = || of_requests(0.005, Status(500));
    let rotating: fn(&mut Loop) = |one| one.rotates_keys = true;
    let uploading: fn(&mut Loop) = |one| one.uploads_slowly = true;
    vec![
        release("route-404", Contained, on("/products", Status(404))),
        release("all-404", Contained, Status(404)),
        release("all-500", Contained, Status(500)),
        release("all-401", Contained, Status(401)),
        release("all-403", Contained, Status(403)),
        release("redirect-loop", Contained, Status(302)),
        release("empty-body", Contained, Empty),
        release("html-for-json", Contained, on("/search", Html)),
        release("dropped", Contained, Drop),
        release("post-403", Contained, on("/cart", Status(403))),
        release("form-403", Contained, on("/cart", Status(403))).before(on("/cart", Status(303))),
        release("all-logged-out", Stopped, on("/search", Status(302))).beside(of_users(50, on("/search", Status(302)))),
        release("login-lifted", Contained, on("/cart", Reworded)).before(on("/cart", Status(401))),
        release("all-hang", Contained, Hang),
        release("hang-30%", Stopped, of_requests(0.3, Hang)),
        release("body-hang-30%", Stopped, of_requests(0.3, HangInBody)),
        release("rare-post-500", ContainedRare, on("/orders", Status(500))).beside(noise()),
        release("rare-post-403", ContainedRare, on("/orders", Status(403))).beside(noise()),
        release("rare-post-5s", ContainedRare, on("/orders", DelayMs(5000))).beside(noise()),
        release("last-zone-500", Contained, in_zone("c", Status(500))),
        release("last-zone-403", Stopped, in_zone("c", Status(403))),
        release("errors-5%", Stopped, of_requests(0.05, Status(500))),
        release("errors-for-10%-of-users", Stopped, of_users(10, Status(500))),
        release("403-for-80%-of-users", Stopped, of_users(80, Status(403))),
        release("3x-slower", StoppedInGuard, Slower(3.0)),
        release("exit-45s", Stopped, ExitAfterMs(45_000)),
        release("exit-120s", StoppedInGuard, ExitAfterMs(120_000)),
        release("three-callers-500", StoppedInGuard, on("/cart", Status(500))).with(Clients::Keyed(3)),
        release("three-callers-403", StoppedInGuard, on("/cart", Status(403))).with(Clients::Keyed(3)),
        release("thirty-users-401", Contained, Status(401)).with(Clients::Keyed(30)),
        release("connections-500", Contained, on("/cart", Status(500))).with(Clients::Connections),
        release("500-beside-a-loop", Stopped, on("/cart", Status(500))).looping(Canary, "POST /cart", |_| {}),
        release("500-where-404-may", Contained, on("/products", Status(500))).allowing("/products/**=404"),

        good("reworded"),
        release("warm-up-20", Ships, WarmUp(20)),
        release("warm-up-200", Ships, WarmUp(200)),
        good("first-zone-15%").beside(in_zone("a", of_requests(0.15, Status(500)))),
        good("half-anonymous").beside(of_users(50, on("/search", Status(302)))),
        good("first-zone-redirects").beside(in_zone("a", Status(302))),
        good("first-zone-html").beside(in_zone("a", Html)),
        good("loop-method-guard").looping(Guard, "FROB /search", |_| {}),
        good("loop-method-pinned").looping(Canary, "FROB /search", |_| {}),
        good("loop-500-guard").looping(Guard, "POST /cart", |_| {}),
        good("loop-500-pinned").looping(Canary, "GET /search", |_| {}),
        good("loop-rare-pinned").looping(Canary, "POST /orders/1/pay", |_| {}),
        good("rotating-keys-guard").looping(Guard, "POST /boom", rotating),
        good("rotating-keys-pinned").looping(Canary, "POST /cart", |one| (one.rotates_keys, one.has_own_address) = (true, true)),
        good("slow-upload-guard").looping(Guard, "POST /cart", uploading),
        good("slow-upload-pinned").looping(Canary, "POST /cart", uploading),
        good("outage-guard").outage(Guard, 1.0),
        good("outage-50%-guard").outage(Guard, 0.5),
        good("outage-canary").outage(Canary, 1.0),
        good("outage-30%-canary").outage(Canary, 0.3),
        good("404-becomes-page").before(on("/products", Status(404))),
        release("one-customer-blocked", Ships, of_users(1, Status(403))).with(Clients::Keyed(100)),
        release("rate-limit-for-5%", Ships, of_users(5, Status(429))),
        release("redirect-for-25%", Ships, of_users(25, Status(302))),
        release("intended-404", Ships, on("/products", Status(404))).allowing("GET /products/**=404"),
        release("intended-drop", Ships, on("/products", Drop)).allowing("/products/*=drop"),
        release("intended-content", Ships, on("/search", Html)).allowing("/search=content"),
        good("exits-on-both").beside(ExitAfterMs(45_000).into()),
        good("three-callers").with(Clients::Keyed(3)).looping(Guard, "POST /cart", |_| {}),
        good("connections").with(Clients::Connections).looping(Guard, "FROB /search", rotating),
    ]
}
