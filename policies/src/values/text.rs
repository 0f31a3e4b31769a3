//! Support for values that users write as text, so that one parser serves flags, files and JSON.

/// The error for text that does not parse as the value that it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {what}: {remedy}")]
pub struct ParseError {
    text: String,
    what: &'static str,
    remedy: String,
}

impl ParseError {
    /// `what` reads like "a weight"; `remedy` says what to write instead.
    pub fn new(text: &str, what: &'static str, remedy: impl Into<String>) -> Self {
        Self {
            text: text.chars().take(120).collect(),
            what,
            remedy: remedy.into(),
        }
    }
}

/// Derives serde and an OpenAPI schema from a type's `FromStr` and `Display`.
macro_rules! as_text {
    ($type:ty, $example:literal) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_str($crate::values::text::Text(
                    $example,
                    std::marker::PhantomData,
                ))
            }
        }

        #[cfg(feature = "openapi")]
        impl utoipa::PartialSchema for $type {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                utoipa::openapi::ObjectBuilder::new()
                    .schema_type(utoipa::openapi::Type::String)
                    .examples([$example])
                    .into()
            }
        }

        #[cfg(feature = "openapi")]
        impl utoipa::ToSchema for $type {}
    };
}
pub(crate) use as_text;

/// The visitor behind [`as_text`]; it carries an example for error messages.
pub(crate) struct Text<T>(pub &'static str, pub std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err = ParseError>> serde::de::Visitor<'_> for Text<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "a string such as {:?}", self.0)
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Shows enums without data under the names that they have in JSON.
macro_rules! display_as_serialized {
    ($($type:ty),+) => {$(
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}
pub(crate) use display_as_serialized;
