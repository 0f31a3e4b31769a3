//! Access control: the tokens, who holds them, and what each holder may do.

mod admin;
mod caller;
mod grant;
pub mod need;
mod tokens;

pub use admin::{ADMIN_FILE, set_admin, write_admin_secret};
pub(crate) use admin::{admin_name, admin_secret};
pub use caller::Caller;
pub(crate) use tokens::Authenticated;
pub use tokens::Tokens;
