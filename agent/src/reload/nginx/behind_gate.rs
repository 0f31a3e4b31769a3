//! Keeps an nginx config's meaning once its clients reach it through the gate.
//!
//! nginx then sees the gate's connection and not the client's. The generated include mends what it
//! can, and each use of something that it cannot mend becomes a warning.

use std::net::{IpAddr, Ipv4Addr};

use axum::http::HeaderName;
use quorate_policies::values::Address;
use quorate_router::Network;
use quorate_sdk::{Fault, Stage};

use super::syntax::Directive;
use crate::reload::acceptors::resolve;

/// nginx's built-in media types are only those of HTML, GIF and JPEG.
const TYPES: &str = include_str!("types.conf");

/// Variables that describe the gate's connection, each with what to use in its place.
const CONNECTION_VARIABLES: [(&str, &str); 6] = [
    ("scheme", "use $http_x_forwarded_proto"),
    ("https", "compare $http_x_forwarded_proto with https"),
    ("server_port", "use $http_host, which holds the port"),
    ("server_addr", "use $host"),
    ("ssl_protocol", "TLS ends at the router"),
    ("ssl_client_", "TLS ends at the router"),
];

/// What one config needs in order to run behind the gate.
#[derive(Default)]
pub struct Adaptation {
    /// Directives for the `http` block.
    pub directives: String,
    /// The headers that the config's own `real_ip_header` directives name.
    pub address_headers: Vec<HeaderName>,
    pub warnings: Vec<String>,
}

/// Adapts the config whose `http` block is given. `has_realip` says whether this nginx has the
/// module that takes a client's address from a header.
pub fn adapt(http: &Directive, upstream: &Address, has_realip: bool) -> Result<Adaptation, Fault> {
    let is_gated = |server: &&Directive| {
        let mut ports = server.children("listen").map(listen_port).peekable();
        (ports.peek().is_none() && upstream.port == 80) || ports.any(|port| port == upstream.port)
    };
    let servers: Vec<_> = http.children("server").filter(is_gated).collect();
    let shared = http.block.iter().filter(|one| one.name != "server");
    let in_force = shared.chain(servers.iter().copied());
    let in_force: Vec<_> = in_force.flat_map(Directive::tree).collect();
    let gate = gate_addresses(upstream);

    let mut adaptation = Adaptation {
        directives: defaults(http, &in_force),
        address_headers: address_headers(&in_force),
        warnings: warnings(&in_force),
    };
    for address in gate.iter().filter(|_| has_realip) {
        adaptation.directives += &format!("set_real_ip_from {address};\n");
    }
    let lost = match has_realip {
        true => servers
            .iter()
            .find_map(|one| why_address_is_lost(http, one, &gate)),
        false => Some("this nginx lacks the realip module: install a build that has it".to_owned()),
    };
    if let Some(why) = lost {
        let problem = format!("every client would have the gate's address, because {why}");
        let is_rule = |one: &&&Directive| matches!(&*one.name, "allow" | "deny" | "geo");
        let mut rules = in_force.iter().filter(is_rule);
        if let Some(rule) = rules.find(|rule| rule.first_argument() != "all") {
            let message = format!("`{}` cannot work: {problem}", rule.name);
            return Err(Fault::new(Stage::Validate, "client_address_lost", message).at(&rule.place));
        }
        adaptation.warnings.insert(0, problem);
    }
    Ok(adaptation)
}

/// Returns the directives that a config needs behind the gate. Those that its `http` block already
/// has are left out, because nginx refuses duplicates.
fn defaults(http: &Directive, in_force: &[&Directive]) -> String {
    // A relative redirect keeps the client's scheme, host and port, but cannot name another host.
    let names_host = in_force
        .iter()
        .any(|one| is_on(one, "server_name_in_redirect"));
    let redirects = if names_host {
        ""
    } else {
        "absolute_redirect off;\n"
    };
    let defaults = [
        ("absolute_redirect", redirects),
        ("port_in_redirect", "port_in_redirect off;\n"),
        // nginx takes any request with a `Via` header for a proxy's, and does not compress for it.
        ("gzip_proxied", "gzip_proxied any;\n"),
        ("types", TYPES),
    ];
    let unset = defaults.into_iter();
    let unset = unset.filter(|(name, _)| http.children(name).next().is_none());
    unset.map(|(_, text)| text).collect()
}

fn address_headers(in_force: &[&Directive]) -> Vec<HeaderName> {
    let mut headers = Vec::new();
    for directive in in_force.iter().filter(|one| one.name == "real_ip_header") {
        let header = directive.first_argument().parse::<HeaderName>().ok();
        let new = header.filter(|name| name != "proxy_protocol" && !headers.contains(name));
        headers.extend(new);
    }
    headers
}

/// Says why a server's own `realip` settings keep the gate from telling it the client's address.
fn why_address_is_lost(http: &Directive, server: &Directive, gate: &[IpAddr]) -> Option<String> {
    let mut headers = server.children("real_ip_header");
    let header = headers.next().or(http.children("real_ip_header").next());
    if let Some(header) = header.filter(|header| header.first_argument() == "proxy_protocol") {
        let place = &header.place;
        return Some(format!(
            "{place} expects the PROXY protocol: write `real_ip_header X-Real-IP;` in this server"
        ));
    }
    // A server's own list replaces that of the `http` block.
    let place = &server.children("set_real_ip_from").next()?.place;
    let listed = server.children("set_real_ip_from");
    let listed: Vec<Network> = listed
        .filter_map(|one| one.first_argument().parse().ok())
        .collect();
    let missing = gate.iter().find(|ip| !Network::any_holds(&listed, **ip))?;
    Some(format!(
        "{place} leaves the gate out: add `set_real_ip_from {missing};` beside it"
    ))
}

/// Warns of the first use of each variable or directive that means something else behind the gate.
fn warnings(in_force: &[&Directive]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (variable, remedy) in CONNECTION_VARIABLES {
        let mut relevant = in_force.iter().filter(|one| one.name != "log_format");
        let found = relevant.find_map(|one| Some((&one.place, used_variable(one, variable)?)));
        warnings.extend(found.map(|(place, name)| {
            format!("{place}: ${name} describes the gate's connection, not the client's; {remedy}")
        }));
    }
    for name in ["absolute_redirect", "server_name_in_redirect"] {
        warnings.extend(in_force.iter().find(|one| is_on(one, name)).map(|one| {
            let place = &one.place;
            format!("{place}: with `{name} on`, redirects lose the client's scheme and port")
        }));
    }
    warnings
}

/// Finds the variable `wanted` in a directive. A name that ends in `_` stands for a whole family.
fn used_variable<'a>(directive: &'a Directive, wanted: &str) -> Option<&'a str> {
    let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    let uses = directive
        .arguments
        .iter()
        .flat_map(|word| word.split('$').skip(1));
    uses.filter_map(|rest| {
        rest.trim_start_matches('{')
            .split(|c| !is_in_name(c))
            .next()
    })
    .find(|name| *name == wanted || wanted.ends_with('_') && name.starts_with(wanted))
}

fn is_on(directive: &Directive, name: &str) -> bool {
    directive.name == name && directive.first_argument().eq_ignore_ascii_case("on")
}

fn listen_port(listen: &Directive) -> u16 {
    let port = listen.first_argument().rsplit(':').next();
    port.and_then(|port| port.parse().ok()).unwrap_or(80)
}

/// Returns the addresses that nginx sees the gate connect from. A connection to an address of this
/// host comes from that address, or from 127.0.0.1 if it is anywhere in 127.0.0.0/8.
fn gate_addresses(upstream: &Address) -> Vec<IpAddr> {
    let source = |ip: IpAddr| match ip {
        IpAddr::V4(ip) if ip.is_loopback() || ip.is_unspecified() => Ipv4Addr::LOCALHOST.into(),
        ip => ip,
    };
    resolve(upstream).into_iter().map(source).collect()
}
