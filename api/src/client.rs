//! The registry's API, a method for each call.

use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use quorate_policies::{
    protocol::{
        Assignment, Done, Event, Feed, InstanceReport, InstanceView, Order, RolloutStatus,
        RouterReport, Status,
    },
    releases::{Publish, Published, Release},
    rollouts::{FullReceipt, Receipt},
    values::{ConfigName, Digest, Generation, InstanceName, OperationId, TokenName},
};
use reqwest::{Method, RequestBuilder, Response, header::CONTENT_TYPE};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    ClientError, ClientSettings, Grant, Page, ReleaseSummary, SetWeight, SyncOptions, Synced,
    Token, WeightSet, pack::pack, transport::Transport,
};

/// The timeout of calls that the registry answers from memory or with one commit.
const QUICK: Duration = Duration::from_secs(10);
/// How much longer than the registry may hold a long poll the client waits for its answer.
const HOLD_MARGIN: Duration = Duration::from_secs(2);

type Answer<T> = Result<T, ClientError>;

/// A connection to a registry, which tries its nodes in turn. It is cheap to clone, and clones
/// share their connections.
#[derive(Clone)]
pub struct Client {
    transport: Transport,
}

impl Client {
    /// Makes a client that connects straight to the registry, whatever proxy the environment names.
    pub fn new(settings: ClientSettings) -> Answer<Self> {
        Transport::new(settings, false).map(|transport| Self { transport })
    }

    /// Makes a client that honours `HTTPS_PROXY` and `NO_PROXY`, as an operator's tools should.
    pub fn honouring_proxy(settings: ClientSettings) -> Answer<Self> {
        Transport::new(settings, true).map(|transport| Self { transport })
    }

    /// Lists the configs that the token may read.
    pub async fn configs(&self) -> Answer<Vec<ConfigName>> {
        self.get("/v1/configs").await
    }

    /// Returns a config's pointer, rollout and blockers.
    pub async fn status(&self, config: &ConfigName) -> Answer<Status> {
        self.get(&format!("/v1/configs/{config}")).await
    }

    /// Lists a config's instances, with what each holds.
    pub async fn instances(&self, config: &ConfigName) -> Answer<Vec<InstanceView>> {
        self.get(&format!("/v1/configs/{config}/instances")).await
    }

    /// Returns a rollout as it stands, or as it ended.
    pub async fn rollout(
        &self,
        config: &ConfigName,
        generation: Generation,
    ) -> Answer<RolloutStatus> {
        self.get(&format!("/v1/configs/{config}/rollouts/{generation}"))
            .await
    }

    /// Returns the files and terms of one generation.
    pub async fn release(&self, config: &ConfigName, generation: Generation) -> Answer<Release> {
        let path = format!("/v1/configs/{config}/releases/{generation}");
        // A release never changes, so JSON that arrived whole and is no release is not worth a retry.
        serde_json::from_value(self.get(&path).await?)
            .map_err(|error| ClientError::InvalidRelease(error.to_string()))
    }

    /// Lists the moves of a config's pointer, newest first.
    pub async fn receipts(&self, config: &ConfigName, page: Page) -> Answer<Vec<Receipt>> {
        self.page(&format!("/v1/configs/{config}/receipts"), page)
            .await
    }

    /// Returns one move of the pointer, with its evidence.
    pub async fn receipt(&self, config: &ConfigName, number: u64) -> Answer<FullReceipt> {
        self.get(&format!("/v1/configs/{config}/receipts/{number}"))
            .await
    }

    /// Lists the audit log of one config, or of all in the token's scope.
    pub async fn events(&self, config: Option<&ConfigName>, page: Page) -> Answer<Vec<Event>> {
        self.page(&format!("{}/events", root_of(config)), page)
            .await
    }

    /// Lists the releases of one config, or of all in the token's scope.
    pub async fn releases(
        &self,
        config: Option<&ConfigName>,
        page: Page,
    ) -> Answer<Vec<ReleaseSummary>> {
        self.page(&format!("{}/releases", root_of(config)), page)
            .await
    }

    /// Returns those of `hashes` that must be uploaded before a publish.
    pub async fn missing_files(
        &self,
        config: &ConfigName,
        hashes: &[Digest],
    ) -> Answer<Vec<Digest>> {
        let path = format!("/v1/configs/{config}/missing-files");
        self.json(Method::POST, &path, |request| request.json(hashes))
            .await
    }

    /// Uploads one file. `body` is called again for each node that is tried.
    pub async fn upload(
        &self,
        config: &ConfigName,
        hash: Digest,
        body: impl Fn() -> reqwest::Body,
    ) -> Answer<()> {
        let path = format!("/v1/configs/{config}/files/{hash}");
        self.transport
            .call(Method::PUT, &path, |request| request.body(body()))
            .await
            .map(drop)
    }

    /// Uploads small files in one call; the registry hashes them.
    pub async fn upload_many(&self, config: &ConfigName, files: &[Vec<u8>]) -> Answer<()> {
        let (path, body) = (format!("/v1/configs/{config}/files"), pack(files));
        let call = self
            .transport
            .call(Method::POST, &path, |request| request.body(body.clone()));
        call.await.map(drop)
    }

    /// Downloads one file. The caller must check the bytes against `hash`.
    pub async fn download(
        &self,
        config: &ConfigName,
        hash: Digest,
    ) -> Answer<impl Stream<Item = Answer<Bytes>> + Send + use<>> {
        let path = format!("/v1/configs/{config}/files/{hash}");
        let chunks = Box::pin(unstalled(self.stream(path)).await?);
        Ok(stream::try_unfold(chunks, |mut chunks| async move {
            let chunk = unstalled(chunks.try_next()).await?;
            Ok(chunk.map(|chunk| (chunk, chunks)))
        }))
    }

    /// Streams the whole store, in the form that `quorate restore` reads.
    pub async fn backup(&self) -> Answer<impl Stream<Item = Answer<Bytes>> + Send + use<>> {
        self.stream("/v1/backup".to_owned()).await
    }

    /// Lists the tokens, without their secrets.
    pub async fn tokens(&self) -> Answer<Vec<Token>> {
        self.get("/v1/tokens").await
    }

    /// Makes a token. The answer is the only place where its secret appears.
    pub async fn create_token(&self, name: &TokenName, grant: &Grant) -> Answer<Token> {
        self.send(Method::PUT, &format!("/v1/tokens/{name}"), grant, QUICK)
            .await
    }

    /// Ends a token's access.
    pub async fn revoke_token(&self, name: &TokenName) -> Answer<()> {
        let path = format!("/v1/tokens/{name}");
        let call = self
            .transport
            .call(Method::DELETE, &path, |request| request.timeout(QUICK));
        call.await.map(drop)
    }

    /// Starts the rollout of a release whose files have been uploaded.
    pub async fn publish(&self, config: &ConfigName, mut publish: Publish) -> Answer<Published> {
        publish.operation.get_or_insert_with(new_operation);
        let path = format!("/v1/configs/{config}/releases");
        self.json(Method::POST, &path, |request| request.json(&publish))
            .await
    }

    /// Says what a publish would do, and changes nothing.
    pub async fn dry_run(&self, config: &ConfigName, publish: &Publish) -> Answer<Published> {
        self.send(
            Method::POST,
            &format!("/v1/configs/{config}/dry-run"),
            publish,
            QUICK,
        )
        .await
    }

    /// Gives a config an order, such as an abort or a rollback.
    pub async fn order(&self, config: &ConfigName, mut order: Order) -> Answer<Done> {
        order.operation.get_or_insert_with(new_operation);
        self.send(
            Method::POST,
            &format!("/v1/configs/{config}/orders"),
            &order,
            QUICK,
        )
        .await
    }

    /// Sets the candidate's share of the traffic in a manual stage.
    pub async fn set_weight(
        &self,
        config: &ConfigName,
        mut weight: SetWeight,
    ) -> Answer<WeightSet> {
        weight.operation.get_or_insert_with(new_operation);
        self.send(
            Method::PUT,
            &format!("/v1/configs/{config}/weight"),
            &weight,
            QUICK,
        )
        .await
    }

    /// Reports an instance's status and returns its assignment. `lease` is that of the last
    /// assignment, or zero if there is none. A call that is lost on the way times out while there is
    /// still time to renew that lease with another.
    pub async fn sync_instance(
        &self,
        config: &ConfigName,
        name: &InstanceName,
        report: &InstanceReport,
        lease: Duration,
    ) -> Answer<Assignment> {
        let synced = self.sync_instance_with(config, name, report, lease, SyncOptions::default());
        Ok(synced.await?.assignment)
    }

    /// Does a [`Self::sync_instance`] with options.
    pub async fn sync_instance_with(
        &self,
        config: &ConfigName,
        name: &InstanceName,
        report: &InstanceReport,
        lease: Duration,
        options: SyncOptions,
    ) -> Answer<Synced> {
        let path = format!("/v1/configs/{config}/instances/{name}");
        // The registry holds a call for two fifths of a lease at most.
        let timeout = match report.wait {
            _ if lease.is_zero() => HOLD_MARGIN,
            true => lease / 2,
            false => HOLD_MARGIN.min(lease * 2 / 5),
        };
        let fill = |request: RequestBuilder| request.query(&options).json(report).timeout(timeout);
        let response = self.transport.call(Method::PUT, &path, fill).await?;
        let kind = response.headers().get(CONTENT_TYPE);
        let is_packed = kind.is_some_and(|kind| kind == "application/octet-stream");
        parse(response, |body| Synced::parse(body, is_packed)).await
    }

    /// Reports what a router has seen and returns news for its table.
    pub async fn sync_router(&self, report: &RouterReport) -> Answer<Feed> {
        let timeout = Duration::from_millis(report.wait_ms) + HOLD_MARGIN;
        self.send(Method::POST, "/v1/feed", report, timeout).await
    }

    /// Asks a router's admin address about a `route` or a `request`.
    pub async fn explain<T: DeserializeOwned>(
        &self,
        subject: &str,
        query: &impl Serialize,
    ) -> Answer<T> {
        let fill = |request: RequestBuilder| request.query(query).timeout(QUICK);
        self.json(Method::GET, &format!("/v1/explain/{subject}"), fill)
            .await
    }

    async fn stream(
        &self,
        path: String,
    ) -> Answer<impl Stream<Item = Answer<Bytes>> + Send + use<>> {
        let response = self
            .transport
            .call(Method::GET, &path, |request| request)
            .await?;
        let url = response.url().clone();
        Ok(response
            .bytes_stream()
            .map_err(move |error| ClientError::broken(&url, error)))
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Answer<T> {
        self.json(Method::GET, path, |request| request.timeout(QUICK))
            .await
    }

    async fn page<T: DeserializeOwned>(&self, path: &str, page: Page) -> Answer<T> {
        self.json(Method::GET, path, |request| {
            request.query(&page).timeout(QUICK)
        })
        .await
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &(impl Serialize + Sync),
        timeout: Duration,
    ) -> Answer<T> {
        self.json(method, path, |request| request.json(body).timeout(timeout))
            .await
    }

    async fn json<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Answer<T> {
        let response = self.transport.call(method, path, fill).await?;
        parse(response, |body| serde_json::from_slice(&body)).await
    }
}

async fn parse<T>(
    response: Response,
    read: impl FnOnce(Bytes) -> serde_json::Result<T>,
) -> Answer<T> {
    let url = response.url().clone();
    let body = response.bytes().await;
    let body = body.map_err(|error| ClientError::broken(&url, error))?;
    read(body).map_err(|error| ClientError::foreign(&url, error))
}

fn root_of(config: Option<&ConfigName>) -> String {
    config.map_or("/v1".to_owned(), |config| format!("/v1/configs/{config}"))
}

/// Makes an operation id. The registry carries out each id once, so a call that has one is safe to
/// send again to another node.
fn new_operation() -> OperationId {
    rand::random::<u128>().into()
}

/// Fails one step of a download if it takes too long. The whole download has no time limit, but one
/// that has fallen silent holds a rollout up and should be retried.
async fn unstalled<T>(step: impl Future<Output = Answer<T>>) -> Answer<T> {
    let answer = tokio::time::timeout(QUICK, step).await;
    answer.unwrap_or(Err(ClientError::Stalled))
}
