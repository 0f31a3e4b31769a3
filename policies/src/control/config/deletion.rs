//! Deletes a config. Its history and its counters stay.

use super::{Answer, Author, Config, blame::Blame, require_reason};
use crate::{
    control::env::Env,
    protocol::{EventKind, Refusal, RolloutState},
};

impl Config {
    /// Whether the config was deleted, and nothing has used its name since.
    pub fn is_deleted(&self) -> bool {
        self.ledger.deleted && self.roster.is_empty()
    }

    pub(super) fn delete(&mut self, author: Author, env: &Env) -> Answer {
        let name = self.name.clone();
        require_reason(author.reason, "a delete")?;
        if self.is_deleted() {
            return Err(Refusal::UnknownConfig(name));
        }
        if let Some((live, _)) = self.roster.live().next() {
            return Err(Refusal::WrongState(format!(
                "{name} has live instances, such as {live}: stop them first"
            )));
        }
        self.check_not_locked()?;
        self.cut_short(RolloutState::Aborted, Blame::Circumstances, author, env);
        for instance in Vec::from_iter(self.roster.keys().cloned()) {
            self.roster.forget(&instance, env);
        }
        self.ledger.delete();
        let message = format!("deleted {name} and its files");
        Ok(self.ledger.log(EventKind::Deleted, author, &message, env))
    }
}
