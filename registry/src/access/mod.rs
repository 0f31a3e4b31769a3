//! Access control: the tokens, who holds them, and what each holder may do.

mod admin;
mod caller;
mod grant;
pub mod need;
mod pins;
mod records;
mod tokens;

pub(crate) use admin::admin_secret;
pub use admin::{ADMIN_FILE, set_admin, write_admin_secret};
pub use caller::Caller;
pub(crate) use pins::Pins;
pub(crate) use records::has_tokens;
pub(crate) use tokens::Authenticated;
pub use tokens::Tokens;
