//! The main job, with every part real: route by acknowledged generation, promote on quorum.

mod bad_input;
mod demo;
mod evidence;
mod fence;
mod rollout;

pub use rollout::assert_sound;
