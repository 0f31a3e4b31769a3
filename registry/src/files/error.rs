//! Why a file cannot be stored or read, and how the API says so.

use quorate_api::{Code, Problem};
use quorate_policies::{releases::BundlePath, values::Digest};

use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum FilesError {
    #[error("the registry holds no file {0} for this config")]
    NotFound(Digest),
    #[error("the registry's copy of the file {0} is damaged: publish a folder that holds it again")]
    Damaged(Digest),
    #[error("{0} is not uploaded with the hash and length that the release lists: publish again")]
    NotUploaded(BundlePath),
    #[error("the file is larger than the limit of 64 MiB")]
    TooLarge,
    #[error("the upload hashes to {0}, not to its name: did the file change meanwhile?")]
    OtherHash(Digest),
    #[error("the upload broke off: {0}")]
    BrokeOff(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<FilesError> for Problem {
    fn from(error: FilesError) -> Self {
        let code = match error {
            FilesError::NotFound(_) => Code::NotFound,
            FilesError::NotUploaded(_) => Code::FilesMissing,
            FilesError::TooLarge => Code::TooLarge,
            FilesError::OtherHash(_) | FilesError::BrokeOff(_) => Code::BadRequest,
            // Instances keep trying, and so recover by themselves once the file is replaced.
            FilesError::Damaged(_) => Code::Unavailable,
            FilesError::Store(error) => return error.into(),
        };
        Self::new(code, error.to_string())
    }
}
