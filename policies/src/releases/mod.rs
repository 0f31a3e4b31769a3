//! What a publisher hands over: a bundle, its rules and its signature.

mod bundle;
mod release;
pub mod rules;
mod signature;
mod terms;

pub use bundle::{
    BundlePath, FileEntry, Listing, ListingError, MAX_BUNDLE_BYTES, MAX_FILE_BYTES, MAX_FILES,
};
pub use release::{Publish, PublishOutcome, Published, Release, ReleaseFormat, StagePreview};
pub use signature::{
    SignatureError, SigningKey, TrustedKey, check_signature_form, verify_signature,
};
pub use terms::{AppValidator, Schema, SecretRef, SecretSource, Terms, Validator};
