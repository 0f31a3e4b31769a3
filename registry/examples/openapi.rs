//! Prints the OpenAPI document, which the dashboard's source is type-checked against.

fn main() -> serde_json::Result<()> {
    serde_json::to_writer(std::io::stdout(), &quorate_registry::http::api().1)
}
