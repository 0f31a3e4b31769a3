//! Finds a request's route by host and path, at a cost that does not grow with their number.

use std::borrow::Cow;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// The most specific host that has a matching path wins, and within it the longest path.
pub struct Routes<R> {
    /// Keyed by a host's name, by a wildcard's domain with its leading dot, or by the empty string
    /// for any host.
    hosts: FxHashMap<SmallVec<u8, 32>, Paths<R>>,
    has_names: bool,
}

struct Paths<R> {
    /// Keyed by the path's prefix, without a closing slash.
    routes: FxHashMap<Vec<u8>, R>,
    longest: usize,
}

impl<R> FromIterator<((String, Vec<u8>), R)> for Routes<R> {
    fn from_iter<I: IntoIterator<Item = ((String, Vec<u8>), R)>>(routes: I) -> Self {
        let mut hosts = FxHashMap::<SmallVec<_, _>, _>::default();
        for ((host, path), route) in routes {
            // A wildcard is kept as the suffix that it matches, dot included.
            let host = host.trim_start_matches('*').as_bytes().into();
            let paths = hosts.entry(host).or_insert_with(|| Paths {
                routes: FxHashMap::default(),
                longest: 0,
            });
            paths.longest = paths.longest.max(path.len());
            paths.routes.insert(path, route);
        }
        let has_names = hosts.keys().any(|host| !host.is_empty());
        Self { hosts, has_names }
    }
}

impl<R> Routes<R> {
    pub fn all(&self) -> impl Iterator<Item = &R> {
        self.hosts.values().flat_map(|paths| paths.routes.values())
    }

    /// Finds the route of a request. Any port in `authority` is ignored.
    pub fn find(&self, authority: &[u8], path: &str) -> Option<&R> {
        let path = normal_path(path);
        let under = |host: &[u8]| self.hosts.get(host)?.find(&path);
        if !self.has_names {
            return under(b"");
        }
        let host = normal_host(authority);
        let domains = (1..host.len()).filter(|at| host[*at] == b'.');
        let starts = [0].into_iter().chain(domains).chain([host.len()]);
        starts.into_iter().find_map(|start| under(&host[start..]))
    }
}

impl<R> Paths<R> {
    fn find(&self, path: &[u8]) -> Option<&R> {
        (0..=path.len().min(self.longest))
            .rev()
            // Servlet containers read `/admin;x` as `/admin`.
            .filter(|end| *end == 0 || matches!(path.get(*end), None | Some(b'/' | b';')))
            .find_map(|end| self.routes.get(&path[..end]))
    }
}

fn normal_host(authority: &[u8]) -> Cow<'_, [u8]> {
    const LONGEST_NAME: usize = 254;
    let host = authority.split(|byte| *byte == b':').next();
    let host = host
        .filter(|host| host.len() <= LONGEST_NAME)
        .unwrap_or(b"");
    let host = host.strip_suffix(b".").unwrap_or(host);
    match host.iter().any(u8::is_ascii_uppercase) {
        true => host.to_ascii_lowercase().into(),
        false => host.into(),
    }
}

/// The path as a server will read it: decoded, and without empty, `.` or `..` segments.
pub fn normal_path(path: &str) -> Cow<'_, [u8]> {
    let odd = |pair: &[u8]| matches!(pair, [b'%', _] | [b'/', b'/' | b'.']);
    if !path.as_bytes().windows(2).any(odd) {
        return path.as_bytes().into();
    }
    let decoded: Vec<u8> = percent_encoding::percent_decode_str(path).collect();
    let mut normal = Vec::with_capacity(decoded.len());
    for segment in decoded.split(|byte| *byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => normal.truncate(normal.iter().rposition(|byte| *byte == b'/').unwrap_or(0)),
            _ => normal.extend([b"/", segment].into_iter().flatten()),
        }
    }
    normal.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::RouteSettings;

    #[test]
    fn the_most_specific_host_and_then_the_longest_path_wins() {
        let routes: Routes<String> = [
            "root",
            "/cart/=cart",
            "/cart/admin=admin",
            "Shop.example.com/cart=shop",
            "*.example.com=wild",
        ]
        .into_iter()
        .map(|text| text.parse::<RouteSettings>().unwrap())
        .map(|route| (route.place(), route.config.unwrap().to_string()))
        .collect();
        for (host, path, expected) in [
            ("other", "/", "root"),
            ("other", "*", "root"),
            ("other", "/cart", "cart"),
            ("other", "/cartoon", "root"),
            ("other", "/cart/admin/x", "admin"),
            ("other", "/cart/admin;x", "admin"),
            ("other", "//cart/./%61dmin", "admin"),
            ("other", "/x/../../cart/x/%2e%2e/admin", "admin"),
            ("other", "/cart/..", "root"),
            ("SHOP.example.com.:8080", "/cart/admin", "shop"),
            ("shop.example.com", "/", "wild"),
            ("a.b.example.com", "/cart", "wild"),
            ("example.com", "/", "root"),
            ("[::1]:80", "/", "root"),
        ] {
            let found = routes.find(host.as_bytes(), path);
            assert_eq!(found.unwrap(), expected, "{host} {path}");
        }
    }
}
