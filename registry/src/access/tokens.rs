//! The tokens that a leader knows. They are stored at `tokens/<name>`, and looked up in memory.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::SystemTime,
};

use parking_lot::RwLock;
use quorate_api::{Code, Credential, Grant, Problem, Token, TokenRole};
use quorate_policies::values::TokenName;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    caller::Caller,
    grant::{check, is_root, unscoped},
};
use crate::store::{Store, StoreError};

const PREFIX: &str = "tokens/";
/// Enough to bind one to each instance of the largest fleets.
const MOST_TOKENS: usize = 100_000;

pub struct Tokens {
    store: Arc<dyn Store>,
    /// Held through each change, so that memory and store change in the same order.
    by_name: Mutex<BTreeMap<TokenName, Token>>,
    by_credential: RwLock<HashMap<Credential, Authenticated>>,
    /// The secrets of the registry's own nodes, for their routers and the calls that they pass on.
    nodes: RwLock<Vec<Credential>>,
}

#[derive(Clone)]
pub(crate) struct Authenticated {
    pub caller: Arc<Caller>,
    pub revoked: CancellationToken,
}

impl Authenticated {
    fn new(name: String, grant: Grant) -> Self {
        Self {
            caller: Arc::new(Caller { name, grant }),
            revoked: CancellationToken::new(),
        }
    }
}

impl Tokens {
    pub async fn load(store: Arc<dyn Store>) -> Result<Self, StoreError> {
        let tokens = Self {
            store,
            by_name: Mutex::default(),
            by_credential: RwLock::default(),
            nodes: RwLock::default(),
        };
        let (_, entries) = tokens.store.load(PREFIX).await?;
        let mut by_name = tokens.by_name.lock().await;
        for (key, value) in entries {
            let token = decode(&key, &value)?;
            tokens.replace(&mut by_name, &token.name.clone(), Some(token));
        }
        drop(by_name);
        Ok(tokens)
    }

    pub fn is_empty(&self) -> bool {
        self.by_credential.read().is_empty()
    }

    pub async fn list(&self) -> Vec<Token> {
        self.by_name.lock().await.values().cloned().collect()
    }

    /// Creating the same token again changes nothing.
    pub async fn create(&self, name: TokenName, grant: Grant, by: &str) -> Result<Token, Problem> {
        check(&grant).map_err(|detail| Problem::new(Code::BadRequest, detail))?;
        let mut by_name = self.by_name.lock().await;
        let owner = self
            .find(&grant.credential)
            .map(|owner| owner.caller.name.clone());
        let taken = match (by_name.get(&name), owner) {
            (Some(token), _) if token.grant == grant => return Ok(token.clone()),
            (Some(_), _) => Some(format!("there is a token named {name} already")),
            (None, owner) => {
                owner.map(|owner| format!("token {owner} has this credential already"))
            }
        };
        if let Some(taken) = taken {
            let detail = format!("{taken}: choose another, or revoke that first");
            return Err(Problem::new(Code::WrongState, detail));
        } else if by_name.len() >= MOST_TOKENS {
            let detail = "there are 100,000 tokens, which is the limit: revoke some";
            return Err(Problem::new(Code::LimitReached, detail));
        }
        let token = issue(name, grant, by);
        save(&*self.store, &token.name, Some(&token)).await?;
        self.replace(&mut by_name, &token.name, Some(token.clone()));
        tracing::info!(by, "created the {} token {}", token.grant.role, token.name);
        Ok(token)
    }

    /// Also ends the token's calls that are under way.
    pub async fn revoke(&self, name: &TokenName, by: &str) -> Result<(), Problem> {
        let mut by_name = self.by_name.lock().await;
        let Some(token) = by_name.get(name) else {
            let detail = format!("there is no token named {name}: see `quorate token list`");
            return Err(Problem::new(Code::NotFound, detail));
        };
        let other_root = |other: &Token| other.name != *name && is_root(&other.grant);
        if is_root(&token.grant) && !by_name.values().any(other_root) {
            let detail = "this is the last admin token: create another first";
            return Err(Problem::new(Code::WrongState, detail));
        }
        save(&*self.store, name, None).await?;
        self.replace(&mut by_name, name, None);
        tracing::info!(by, "revoked token {name}");
        Ok(())
    }

    /// Reads `name` from the store again, since `quorate token recover` writes there directly.
    pub async fn reread(&self, name: &TokenName) -> Result<(), StoreError> {
        let mut by_name = self.by_name.lock().await;
        let key = format!("{PREFIX}{name}");
        let stored = self.store.get(&key).await?;
        let stored = stored.map(|value| decode(&key, &value)).transpose()?;
        if by_name.get(name) != stored.as_ref() {
            self.replace(&mut by_name, name, stored);
        }
        Ok(())
    }

    fn replace(
        &self,
        by_name: &mut BTreeMap<TokenName, Token>,
        name: &TokenName,
        token: Option<Token>,
    ) {
        let mut by_credential = self.by_credential.write();
        let old = by_name.remove(name);
        if let Some(old) = old.and_then(|old| by_credential.remove(&old.grant.credential)) {
            old.revoked.cancel();
        }
        if let Some(token) = token {
            let authenticated = Authenticated::new(name.to_string(), token.grant.clone());
            by_credential.insert(token.grant.credential.clone(), authenticated);
            by_name.insert(name.clone(), token);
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
                Authenticated::new("node".to_owned(), unscoped(credential, TokenRole::Router))
            })
        })
    }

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

pub(super) fn issue(name: TokenName, grant: Grant, by: &str) -> Token {
    Token {
        name,
        grant,
        created_at: SystemTime::now().into(),
        created_by: by.to_owned(),
    }
}

fn decode(key: &str, value: &[u8]) -> Result<Token, StoreError> {
    serde_json::from_slice(value).map_err(|error| StoreError::Damaged(format!("{key}: {error}")))
}

/// Durable when it returns.
pub(super) async fn save(
    store: &dyn Store,
    name: &TokenName,
    token: Option<&Token>,
) -> Result<(), StoreError> {
    let key = format!("{PREFIX}{name}");
    let value = token.map(|token| serde_json::json!(token).to_string().into());
    let recoveries = store.recoveries();
    store.write(vec![vec![(key, value)]]).await?;
    store.sync(recoveries).await
}
