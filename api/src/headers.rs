//! The headers that clients, routers and fences exchange.

use http::HeaderName;

/// Client to router: the generation that a request needs.
pub const REQUIRE: HeaderName = HeaderName::from_static("x-config-require");
/// Client to router: the default bucket key.
pub const CANARY_KEY: HeaderName = HeaderName::from_static("x-canary-key");
/// In the stamp, in the echo and on every proxied response.
pub const GENERATION: HeaderName = HeaderName::from_static("x-config-generation");
/// In the stamp and the echo.
pub const DIGEST: HeaderName = HeaderName::from_static("x-config-digest");
/// In the stamp and the echo.
pub const INSTANCE: HeaderName = HeaderName::from_static("x-config-instance");
/// In the echo.
pub const BOOT: HeaderName = HeaderName::from_static("x-config-boot");
/// On a fence's 421, which proves that no application code ran.
pub const REFUSED: HeaderName = HeaderName::from_static("x-config-refused");
/// Router to gate: the client's address, when trusted proxies stand between it and the router.
pub const CLIENT: HeaderName = HeaderName::from_static("x-forwarded-client");
pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
