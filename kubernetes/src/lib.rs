//! quorate on Kubernetes. The operator is a client of the registry's API, and holds no state that
//! is not also in the registry or in the cluster, so it may die at any moment.
//!
//! | module | job |
//! |---|---|
//! | `resource` | The `ConfigRollout` and its schema. |
//! | `cluster`, `mirror`, `services` | What the operator knows of the cluster, kept current by watches. |
//! | `rollout` | One task for each `ConfigRollout`: publishes its content and writes its status. |
//! | `pods`, `workloads` | Puts annotated pods under the agent, and gives each its identity. |
//! | `routes` | Decides who holds each host, and tells the routers. |
//! | `credentials` | The certificates and tokens of quorate's own pods. |

mod cluster;
mod credentials;
mod events;
mod mirror;
mod names;
mod operator;
mod pods;
mod resource;
mod rollout;
mod routes;
mod services;
mod workloads;

pub use operator::{Operator, Settings};
pub use pods::join;
pub use resource::definition;
pub use routes::follow_routes;
