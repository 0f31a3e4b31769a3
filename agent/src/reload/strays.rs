//! Makes sure that no process with another generation can answer at the application's address.
//!
//! One good proof shows that some process has the digest. An old process that still accepts on a
//! shared port, which is called a stray here, would answer some requests from the wrong generation.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use quorate_policies::values::{Address, Digest};

use super::{
    acceptors::{Acceptor, Acceptors, listeners_at},
    proof::Prover,
};
use crate::{Proof, app::App};

/// How often the proof is repeated for each worker. The kernel spreads connections evenly over the
/// sockets of one port, so this many proofs miss a socket about once in nine million times.
const PROOFS_PER_WORKER: usize = 16;
/// How many processes one message names at most.
const MOST_NAMED: usize = 8;
const KNOWN_PROXIES: [&str; 2] = ["haproxy", "nginx"];

const HIDDEN_PROCESSES: &str = "the proof is weaker: the agent cannot see the application's processes, so \
                      one with an old config could go unnoticed";
const UNASKED_WORKERS: &str = "the proof is weaker: several processes reload in place, and the agent \
                       cannot ask each of them";

/// Compares the processes that listen at the application's address with those that were proved.
pub struct StrayCheck {
    /// Where the application answers: the upstream address, or else that of the proof's URL.
    address: Option<Address>,
    /// Whether the proof is asked for at that same address, so that repeating it reaches every
    /// process that listens there.
    is_proof_shared: bool,
    proved: Mutex<Option<LastProof>>,
}

/// The processes that could answer when a generation was last proved.
#[derive(Clone)]
struct LastProof {
    digest: Digest,
    acceptors: Acceptors,
    has_unasked_workers: bool,
}

impl StrayCheck {
    pub fn new(upstream: Option<&Address>, proof: &Proof) -> Self {
        let of_proof: Option<Address> = match proof {
            Proof::Url(url) => url.host_str().zip(url.port_or_known_default()),
            _ => None,
        }
        .and_then(|(host, port)| format!("{host}:{port}").parse().ok());
        let port = of_proof.as_ref().map(|address| address.port);
        let address = upstream.cloned().or(of_proof);
        Self {
            is_proof_shared: port.is_some() && port == address.as_ref().map(|one| one.port),
            address,
            proved: Mutex::default(),
        }
    }

    pub async fn find_acceptors(&self) -> Acceptors {
        Acceptors::at(self.address.as_ref()).await
    }

    /// Says whether the processes that were last proved are nginx's or HAProxy's.
    pub fn runs_known_proxy(&self) -> bool {
        let proved = self.proved.lock();
        let acceptors = proved.as_ref().map(|proved| &proved.acceptors);
        acceptors.is_some_and(|all| all.run_any_of(&KNOWN_PROXIES))
    }

    /// Returns a warning if some process that can answer may have escaped the last proof.
    pub fn weakness(&self) -> Option<&'static str> {
        let proved = self.proved.lock();
        let proved = proved.as_ref()?;
        match proved.acceptors.is_complete {
            true => proved.has_unasked_workers.then_some(UNASKED_WORKERS),
            false => Some(HIDDEN_PROCESSES),
        }
    }

    /// Checks that every process that can answer runs the generation of `app`, after one good
    /// proof. `before` lists the processes that could answer before the reload.
    pub async fn confirm(
        &self,
        app: &App,
        prover: &Prover,
        before: &Acceptors,
    ) -> Result<(), String> {
        let (digest, now) = (app.folder.bundle.digest(), self.find_acceptors().await);
        let mut has_unasked_workers = false;
        if now.is_among(before) {
            has_unasked_workers = self.confirm_in_place(app, prover, &now).await?;
        } else if now.is_complete || !matches!(prover.proof, Proof::Nginx { .. }) {
            // This is skipped for an nginx whose sockets are hidden from the agent, because the
            // nginx preset has already checked the old workers by their process titles.
            self.find_left_over(digest, before, &now)?;
        }
        *self.proved.lock() = Some(LastProof {
            digest,
            acceptors: now,
            has_unasked_workers,
        });
        Ok(())
    }

    /// Checks a program that has started new processes for the bundle `digest`. Its old workers have
    /// kept their config, which does no harm only if they were proved to have that very digest.
    pub fn find_left_over(
        &self,
        digest: Digest,
        before: &Acceptors,
        now: &Acceptors,
    ) -> Result<(), String> {
        let proved = self.proved.lock();
        let same = proved.as_ref().filter(|proved| proved.digest == digest);
        let is_harmless = |one| same.is_some_and(|same| same.acceptors.all.contains(one));
        let left_over = before.workers().filter(|one| now.all.contains(one));
        let strays: Vec<_> = left_over.filter(|one| !is_harmless(*one)).collect();
        if strays.is_empty() || now.is_among(before) {
            return Ok(());
        }
        let strays = self.describe(&strays);
        Err(format!(
            "{strays}, which is left from before the reload and must be stopped"
        ))
    }

    /// Checks a program whose processes stay the same and read their config again. Says whether
    /// some of them could not be asked for the proof.
    async fn confirm_in_place(
        &self,
        app: &App,
        prover: &Prover,
        now: &Acceptors,
    ) -> Result<bool, String> {
        let workers: Vec<_> = now.workers().collect();
        let copies: BTreeSet<_> = workers.iter().filter_map(|one| one.topmost_pid()).collect();
        if workers.len() <= 1 {
            return Ok(false);
        }
        if !self.is_proof_shared {
            return match copies.len() {
                0 | 1 => Ok(true),
                _ => Err(format!(
                    "{}, and the proof speaks for only one of them: stop the others",
                    self.describe(&workers)
                )),
            };
        }
        for _ in 0..PROOFS_PER_WORKER * workers.len() {
            if !prover.shows(app).await? {
                let workers = self.describe(&workers);
                return Err(format!("{workers}, and not all of them show the digest"));
            }
        }
        // Of workers that share one socket, the same one may accept every connection.
        Ok(workers.len() > now.sockets.len())
    }

    /// Checks that the proved processes have not ended, and that no unrelated process has begun to
    /// listen beside them.
    pub async fn watch(&self) -> Result<(), String> {
        let Some(last) = self.proved.lock().clone() else {
            return Ok(());
        };
        let proved = &last.acceptors;
        let listeners = listeners_at(self.address.as_ref()).await;
        // nginx and HAProxy listen throughout a reload. If nothing listens, the program has ended
        // and must be started again.
        if listeners.is_empty() && self.runs_known_proxy() {
            return Err("the application has stopped".to_owned());
        }
        if listeners
            .iter()
            .all(|one| proved.sockets.contains(&one.inode))
        {
            return Ok(());
        }
        let now = self.find_acceptors().await;
        let is_unrelated = |one: &&Acceptor| {
            let is_related = |known: &Acceptor| {
                one.topmost_pid().is_some() && known.topmost_pid() == one.topmost_pid()
            };
            !proved.all.contains(one) && !proved.all.iter().any(is_related)
        };
        let unrelated: Vec<_> = now.workers().filter(is_unrelated).collect();
        // If every worker is unrelated, the whole application was restarted. The proof that is
        // repeated at each health interval then shows what it runs.
        if (1..now.workers().count()).contains(&unrelated.len()) {
            return Err(format!(
                "{} beside the application",
                self.describe(&unrelated)
            ));
        }
        *self.proved.lock() = Some(LastProof {
            acceptors: now,
            ..last
        });
        Ok(())
    }

    /// Writes, for example, "connections to 127.0.0.1:8000 can reach process 41 (haproxy)".
    fn describe(&self, acceptors: &[&Acceptor]) -> String {
        let names = acceptors.iter().take(MOST_NAMED).map(ToString::to_string);
        let address = self.address.as_ref().map(ToString::to_string);
        format!(
            "connections to {} can reach {}",
            address.unwrap_or_default(),
            names.collect::<Vec<_>>().join(" and ")
        )
    }
}
