//! Decides from `HTTPS_PROXY` and `NO_PROXY` whether a call goes through a forward proxy.

use std::{env, net::IpAddr};

use reqwest::{NoProxy, Proxy};
use url::{Host, Url};

/// The proxy that the environment names for `url`, or the reason why its setting is unusable.
///
/// Only `https` is ever proxied, so the proxy relays a tunnel and sees no token. A call to this
/// host never is, because the proxy would connect to its own loopback address instead.
pub fn https_proxy(url: &Url) -> Result<Option<Proxy>, String> {
    let exceptions = variable("NO_PROXY").unwrap_or_default();
    // reqwest applies `*` to DNS names only, where curl and Go apply it to IP addresses too.
    let excepts_all = exceptions.split(',').any(|entry| entry.trim() == "*");
    let is_direct = url.scheme() != "https" || is_this_host(url) || excepts_all;
    let Some(setting) = variable("HTTPS_PROXY").filter(|_| !is_direct) else {
        return Ok(None);
    };
    let scheme = if setting.contains("://") {
        ""
    } else {
        "http://"
    };
    let address = Url::parse(&format!("{scheme}{setting}")).ok();
    let address = address.filter(|address| matches!(address.scheme(), "http" | "https"));
    // The setting may hold a password, so the message does not repeat it.
    let unusable = "HTTPS_PROXY is not an HTTP proxy's URL: write it like http://proxy:3128";
    let proxy = address.and_then(|address| Proxy::https(address).ok());
    let proxy = proxy.ok_or(unusable)?;
    Ok(Some(proxy.no_proxy(NoProxy::from_string(&exceptions))))
}

/// Reads a variable in upper case, or else in lower case. An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    let spellings = [name.to_owned(), name.to_lowercase()];
    let values = spellings.into_iter().flat_map(env::var);
    values
        .map(|value| value.trim().to_owned())
        .find(|value| !value.is_empty())
}

/// Whether a connection to `url` stays on this host.
pub(crate) fn is_this_host(url: &Url) -> bool {
    let stays_here = |ip: IpAddr| ip.to_canonical().is_loopback() || ip.is_unspecified();
    match url.host() {
        Some(Host::Ipv4(ip)) => stays_here(ip.into()),
        Some(Host::Ipv6(ip)) => stays_here(ip.into()),
        host => host == Some(Host::Domain("localhost")),
    }
}
