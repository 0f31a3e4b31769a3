//! The requests that get a candidate whatever its weight: a stage's audience, and previews.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::values::{Digest, Timestamp};

const LONGEST: usize = 256;

/// The requests that carry a header or a cookie, such as those of employees.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(deny_unknown_fields)]
pub struct Audience {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub header: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cookie: Option<String>,
    /// Without it, any value will do that is not empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

impl Audience {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let ((Some(name), None) | (None, Some(name))) = (&self.header, &self.cookie) else {
            return Err("needs either a header or a cookie");
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let fits = |text: &String| (1..=LONGEST).contains(&text.len());
        if !fits(name) || !name.bytes().all(is_plain) {
            return Err("needs a name of 1 to 256 letters, digits, '.', '_' or '-'");
        }
        let is_sendable = |value: &String| {
            fits(value) && value.trim() == value && !value.contains(char::is_control)
        };
        let fault = "needs a value of 1 to 256 bytes on one line, with no space at its ends";
        self.value.iter().all(is_sendable).ok_or(fault)
    }

    /// Whether `given`, the value of its header or cookie, puts a request in the audience.
    pub fn accepts(&self, given: &[u8]) -> bool {
        let wanted = self.value.as_ref();
        wanted.map_or(!given.is_empty(), |wanted| wanted.as_bytes() == given)
    }
}

impl fmt::Display for Audience {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (kind, name) in [("header", &self.header), ("cookie", &self.cookie)] {
            name.iter()
                .try_for_each(|name| write!(f, "{kind} {name}"))?;
        }
        self.value
            .iter()
            .try_for_each(|value| write!(f, "={value}"))
    }
}

/// Lets the bearer of a secret use the candidate for a while. Only the secret's hash is stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Preview {
    pub hash: Digest,
    pub until: Timestamp,
}
