//! SHA-256 values, written `sha256:<hex>`.

use std::{fmt, str::FromStr};

use sha2::{Digest as _, Sha256};

use crate::values::text::{ParseError, as_text};

const PREFIX: &str = "sha256:";

/// Identifies a file, a bundle, a schema or a validator by its content.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Returns the SHA-256 of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// The digits alone, as `sha256sum` prints them.
    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// The first 128 bits, as a number for checksums.
    pub fn leading_bits(&self) -> u128 {
        u128::from_be_bytes(std::array::from_fn(|index| self.0[index]))
    }

    /// Enough digits to tell digests apart on a screen.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..6])
    }
}

/// Computes a [`Digest`] of content that arrives in pieces.
#[derive(Default, Clone)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

impl FromStr for Digest {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let mut bytes = [0; 32];
        text.strip_prefix(PREFIX)
            // The library would skip a leading `0x`.
            .filter(|digits| digits.len() == 64)
            .and_then(|digits| hex::decode_to_slice(digits, &mut bytes).ok())
            .ok_or_else(|| ParseError::new(text, "a digest", "write sha256: and 64 hex digits"))?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // The text is built on the stack and written at once, because every report and record holds
        // several digests.
        let mut text = [0; PREFIX.len() + 64];
        let (prefix, digits) = text.split_at_mut(PREFIX.len());
        prefix.copy_from_slice(PREFIX.as_bytes());
        hex::encode_to_slice(self.0, digits).map_err(|_| fmt::Error)?;
        f.write_str(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

as_text!(
    Digest,
    "sha256:c841b4736e4231f3c624bb73ba9c8568144e77ab7f2b022f68e1441b8dfcb9bf"
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_prefix_and_64_hex_digits_are_a_digest() {
        let digest = Digest::of(b"");
        let digits = &digest.to_string()[PREFIX.len()..];
        assert_eq!(format!("sha256:{digits}").parse(), Ok(digest));
        for text in [
            format!("sha256:0x{digits}"),
            format!("sha256:0x{}", &digits[2..]),
            format!("sha256:{}", &digits[2..]),
            digits.to_owned(),
        ] {
            assert!(text.parse::<Digest>().is_err(), "{text}");
        }
    }
}
