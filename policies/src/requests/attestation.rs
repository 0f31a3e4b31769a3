//! Whether an instance's echo proves that a request ran on what the router stamped it for.

/// A generation and a digest as headers carry them, in a stamp or in an echo.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp<T> {
    pub generation: T,
    pub digest: T,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Attestation {
    Attested,
    /// The response never passed a fence.
    Unattested,
    /// The request ran on something else than it was stamped for.
    Violation,
}

impl<T: PartialEq> Stamp<T> {
    /// Compares an instance's echo with this stamp. If a header is repeated, each of its values
    /// must match.
    pub fn verify(&self, echo: Stamp<impl IntoIterator<Item = T>>) -> Attestation {
        let judge = |stamped: &T, echoed: &mut dyn Iterator<Item = T>| {
            echoed.map(|value| value == *stamped).min()
        };
        match (
            judge(&self.generation, &mut echo.generation.into_iter()),
            judge(&self.digest, &mut echo.digest.into_iter()),
        ) {
            (Some(true), Some(true)) => Attestation::Attested,
            (Some(false), _) | (_, Some(false)) => Attestation::Violation,
            _ => Attestation::Unattested,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_must_agree_in_every_value() {
        let stamp = Stamp {
            generation: "84",
            digest: "a",
        };
        let verify = |generation: &[&'static str], digest: &[&'static str]| {
            stamp.verify(Stamp {
                generation: generation.to_vec(),
                digest: digest.to_vec(),
            })
        };
        assert_eq!(verify(&["84"], &["a"]), Attestation::Attested);
        assert_eq!(verify(&["84"], &[]), Attestation::Unattested);
        assert_eq!(verify(&["84"], &["b"]), Attestation::Violation);
        assert_eq!(verify(&["83"], &[]), Attestation::Violation);
        assert_eq!(verify(&["84", "83"], &["a"]), Attestation::Violation);
    }
}
