//! The tokens that a leader knows. They are stored at `tokens/<name>`, and looked up in memory.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use parking_lot::RwLock;
use quorate_api::{Code, Credential, Grant, Problem, Token, TokenRole};
use quorate_policies::values::{ConfigName, TokenName};
use tokio::sync::{Mutex, MutexGuard};
use tokio_util::sync::CancellationToken;

use super::{
    admin::admin_name,
    caller::Caller,
    grant::{complete, is_root, issue, unscoped},
    records::{self, TOKENS, decode, pin_prefix, token_key},
};
use crate::{
    leader::Leader,
    store::{Store, StoreError},
};

/// This is enough to bind one to each instance of the largest fleets.
const MOST_TOKENS: usize = 100_000;

pub struct Tokens {
    store: Arc<dyn Store>,
    leader: Leader,
    /// This lock is held through each change, so that memory and store change in the same order.
    known: Mutex<Known>,
    by_credential: RwLock<HashMap<Credential, Authenticated>>,
    /// The secrets of the registry's own nodes, for their routers and the calls that they pass on.
    nodes: RwLock<Vec<Credential>>,
}

#[derive(Default)]
struct Known {
    by_name: BTreeMap<TokenName, Token>,
    /// The token whose last change failed, so that the store may or may not have that change.
    unsettled: Option<TokenName>,
}

/// A caller whose token is valid.
#[derive(Clone)]
pub(crate) struct Authenticated {
    pub caller: Arc<Caller>,
    pub revoked: CancellationToken,
}

impl Authenticated {
    fn new(name: String, grant: Grant, pin_prefix: String) -> Self {
        Self {
            caller: Arc::new(Caller {
                name,
                grant,
                pin_prefix,
            }),
            revoked: CancellationToken::new(),
        }
    }
}

impl Tokens {
    pub async fn load(store: Arc<dyn Store>, leader: Leader) -> Result<Self, StoreError> {
        let (_, entries) = store.load(TOKENS).await?;
        let tokens = Self {
            store,
            leader,
            known: Mutex::default(),
            by_credential: RwLock::default(),
            nodes: RwLock::default(),
        };
        let mut known = tokens.known.lock().await;
        for (key, json) in entries {
            let token: Token = decode(&key, &json)?;
            tokens.replace(&mut known, &token.name.clone(), Some(token));
        }
        drop(known);
        Ok(tokens)
    }

    pub async fn list(&self) -> Vec<Token> {
        self.known.lock().await.by_name.values().cloned().collect()
    }

    /// Whether a token of this name exists and has `config` in its scope.
    pub async fn has_for(&self, name: &TokenName, config: &ConfigName) -> bool {
        let known = self.known.lock().await;
        let scope = known.by_name.get(name).map(|token| &token.grant.configs);
        scope.is_some_and(|scope| scope.is_empty() || scope.contains(config))
    }

    /// Creating the same token again changes nothing.
    pub async fn create(&self, name: TokenName, grant: Grant, by: &str) -> Result<Token, Problem> {
        let grant = complete(grant).map_err(|detail| Problem::new(Code::BadRequest, detail))?;
        let mut known = self.settled().await?;
        let owner = self
            .find(&grant.credential)
            .map(|owner| owner.caller.name.clone());
        let taken = match (known.by_name.get(&name), owner) {
            (Some(token), _) if token.grant == grant => return Ok(token.clone()),
            (Some(_), _) => Some(format!("there is a token named {name} already")),
            (None, owner) => {
                owner.map(|owner| format!("token {owner} has this credential already"))
            }
        };
        if let Some(taken) = taken {
            let detail = format!("{taken}: choose another, or revoke that first");
            return Err(Problem::new(Code::WrongState, detail));
        } else if known.by_name.len() >= MOST_TOKENS {
            let detail = "there are 100,000 tokens, which is the limit: revoke some";
            return Err(Problem::new(Code::LimitReached, detail));
        }
        let token = issue(name, grant, by);
        self.change(&mut known, &token.name, Some(token.clone()))
            .await?;
        tracing::info!(by, "created the {} token {}", token.grant.role, token.name);
        Ok(token)
    }

    /// Removes a token, and ends its calls that are under way.
    pub async fn revoke(&self, name: &TokenName, by: &str) -> Result<(), Problem> {
        let mut known = self.settled().await?;
        let Some(token) = known.by_name.get(name) else {
            let detail = format!("there is no token named {name}: see `quorate token list`");
            return Err(Problem::new(Code::NotFound, detail));
        };
        let other_root = |other: &Token| other.name != *name && is_root(&other.grant);
        if is_root(&token.grant) && !known.by_name.values().any(other_root) {
            let detail = "this is the last admin token: create another first";
            return Err(Problem::new(Code::WrongState, detail));
        }
        self.change(&mut known, name, None).await?;
        tracing::info!(by, "revoked token {name}");
        Ok(())
    }

    /// Catches up with changes that memory has missed: one whose commit went unanswered, and a
    /// `quorate token recover`, which writes to the store directly.
    pub async fn refresh(&self) -> Result<(), Problem> {
        let mut known = self.settled().await?;
        Ok(self.reread(&mut known, &admin_name()).await?)
    }

    /// The prefixes of the pins of every token that exists.
    pub(crate) async fn pin_prefixes(&self) -> HashSet<String> {
        let known = self.known.lock().await;
        known.by_name.values().map(pin_prefix).collect()
    }

    /// Takes the lock for a change, after finding out what became of an earlier one that failed.
    async fn settled(&self) -> Result<MutexGuard<'_, Known>, Problem> {
        let mut known = self.known.lock().await;
        if let Some(name) = known.unsettled.clone() {
            // Once the leader takes writes again, the failed one has landed or never will.
            self.leader.write(Vec::new()).await?;
            self.reread(&mut known, &name).await?;
            known.unsettled = None;
        }
        Ok(known)
    }

    async fn reread(&self, known: &mut Known, name: &TokenName) -> Result<(), StoreError> {
        let key = token_key(name);
        let stored = self.store.get(&key).await?;
        let stored = stored.map(|json| decode(&key, &json)).transpose()?;
        if known.by_name.get(name) != stored.as_ref() {
            self.replace(known, name, stored);
        }
        Ok(())
    }

    /// Commits a token, or its removal, and then applies that to memory.
    async fn change(
        &self,
        known: &mut Known,
        name: &TokenName,
        token: Option<Token>,
    ) -> Result<(), Problem> {
        known.unsettled = Some(name.clone());
        let write = records::write(token_key(name), token.as_ref());
        self.leader.write(vec![write]).await?;
        known.unsettled = None;
        self.replace(known, name, token);
        Ok(())
    }

    fn replace(&self, known: &mut Known, name: &TokenName, token: Option<Token>) {
        let mut by_credential = self.by_credential.write();
        let old = known.by_name.remove(name);
        if let Some(old) = old.and_then(|old| by_credential.remove(&old.grant.credential)) {
            old.revoked.cancel();
        }
        if let Some(token) = token {
            let authenticated =
                Authenticated::new(name.to_string(), token.grant.clone(), pin_prefix(&token));
            by_credential.insert(token.grant.credential.clone(), authenticated);
            known.by_name.insert(name.clone(), token);
        }
    }

    pub fn set_nodes(&self, nodes: Vec<Credential>) {
        *self.nodes.write() = nodes;
    }

    pub(crate) fn is_node(&self, credential: &Credential) -> bool {
        self.nodes.read().contains(credential)
    }

    fn find(&self, credential: &Credential) -> Option<Authenticated> {
        self.by_credential.read().get(credential).cloned()
    }

    /// The map is keyed by hash, so how long a lookup takes says nothing about a secret.
    pub(crate) fn by_secret(&self, secret: &str) -> Option<Authenticated> {
        let credential = Credential::of(secret);
        self.find(&credential).or_else(|| {
            let node = self.is_node(&credential);
            node.then(|| {
                Authenticated::new(
                    "node".to_owned(),
                    unscoped(credential, TokenRole::Router),
                    String::new(),
                )
            })
        })
    }

    /// Finds the token that names `id`, or else one that ends in `/*`. The latter is bound to the
    /// last part of `id` for this caller.
    pub(crate) fn by_spiffe_id(&self, id: &str) -> Option<Authenticated> {
        let (parent, last) = id.rsplit_once('/').filter(|(_, last)| *last != "*")?;
        self.find(&Credential::Spiffe(id.to_owned())).or_else(|| {
            let mut authenticated = self.find(&Credential::Spiffe(format!("{parent}/*")))?;
            let caller = Arc::make_mut(&mut authenticated.caller);
            caller.grant.identity = Some(last.parse().ok()?);
            caller.name = format!("{}/{last}", caller.name);
            Some(authenticated)
        })
    }
}
