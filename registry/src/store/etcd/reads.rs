//! Reads keys and ranges from etcd, and puts their values together again.

use bytes::Bytes;
use etcd_client::{
    GetOptions, GetResponse, KeyValue, SortOrder, SortTarget, Txn, TxnOp, TxnOpResponse,
};
use futures::{StreamExt, TryStreamExt, stream};
use quorate_policies::values::Revision;

use super::{
    Etcd,
    connection::{PATIENCE, kv},
    layout::{self, Head},
};
use crate::store::{CONTENT, Entries, Entry, StoreError, upper_bound};

/// How many keys a scan asks for at a time.
const PAGE: i64 = 1000;

impl Etcd {
    pub(super) fn data_key(&self, key: &str) -> String {
        self.connection.key(&format!("data/{key}"))
    }

    pub(super) async fn range(
        &self,
        key: &str,
        options: GetOptions,
    ) -> Result<GetResponse, StoreError> {
        let get = |client| {
            let options = Some(options.clone());
            async move { kv(&client).get(key, options).await }
        };
        self.connection.any(PATIENCE, get).await
    }

    /// The head of each key that exists, read in one transaction, and etcd's revision of them.
    pub(super) async fn heads(
        &self,
        keys: &[String],
    ) -> Result<(Vec<Option<KeyValue>>, i64), StoreError> {
        let get_all = |client| {
            let gets = keys.iter().map(|key| TxnOp::get(self.data_key(key), None));
            let txn = Txn::new().and_then(Vec::from_iter(gets));
            async move { kv(&client).txn(txn).await }
        };
        let answer = self.connection.any(PATIENCE, get_all).await?;
        let heads = answer.op_responses().into_iter().map(|found| match found {
            TxnOpResponse::Get(mut found) => found.take_kvs().pop(),
            _ => None,
        });
        let at = answer.header().map_or(0, |header| header.revision());
        Ok((heads.collect(), at))
    }

    /// The store's revision, and etcd's own at that moment.
    pub(super) async fn revisions(&self) -> Result<(Revision, i64), StoreError> {
        let key = self.connection.key("revision");
        let answer = self.range(&key, GetOptions::new()).await?;
        let stored = answer.kvs().first();
        let revision = stored.and_then(|kv| kv.value_str().ok()?.parse().ok());
        let lost = || StoreError::Damaged("etcd has lost the store's revision".to_owned());
        Ok((revision.ok_or_else(lost)?, read_at(&answer)))
    }

    /// Everything under `prefix` as it was at etcd's revision `at`, read a page at a time.
    pub(super) fn entries(&self, prefix: &str, at: i64) -> Entries {
        let options = GetOptions::new()
            .with_range(self.data_key(&upper_bound(prefix, None)))
            .with_limit(PAGE)
            .with_revision(at);
        let (pager, decoder) = (self.clone(), self.clone());
        let pages = stream::try_unfold(Some(self.data_key(prefix)), move |start| {
            let (etcd, options) = (pager.clone(), options.clone());
            async move {
                let Some(start) = start else { return Ok(None) };
                let mut page = etcd.range(&start, options).await?;
                let last = page.kvs().last().filter(|_| page.more());
                let next = last.map(|kv| format!("{}\0", String::from_utf8_lossy(kv.key())));
                Ok(Some((stream::iter(page.take_kvs()).map(Ok), next)))
            }
        });
        let entries = pages.try_flatten().and_then(move |head| {
            let etcd = decoder.clone();
            async move { etcd.entry(&head, at).await }
        });
        entries.boxed()
    }

    /// The greatest heads from `prefix` up to `end`, descending, and etcd's revision of them.
    ///
    /// etcd loads the whole of a range that it must sort, whatever the limit, and history is long.
    /// So this first counts the keys, then sorts only from where the last ones should begin.
    pub(super) async fn last_heads(
        &self,
        prefix: &str,
        end: &str,
        limit: usize,
    ) -> Result<(Vec<KeyValue>, i64), StoreError> {
        // To etcd, a limit of 0 would mean no limit.
        let limit = limit.clamp(1, i32::MAX as usize) as i64;
        let start = self.data_key(prefix);
        let ascending = GetOptions::new()
            .with_range(self.data_key(end))
            .with_limit(limit);
        let mut first = self.range(&start, ascending.clone()).await?;
        let (heads, at) = (first.take_kvs(), read_at(&first));
        if !first.more() {
            return Ok((heads.into_iter().rev().collect(), at));
        }
        let descending = ascending
            .with_sort(SortTarget::Key, SortOrder::Descend)
            .with_revision(at);
        let least = heads.first().and_then(|head| head.key_str().ok());
        let shortcut = least.and_then(|key| skip_ahead(&start, key, first.count() - limit));
        if let Some(shortcut) = shortcut {
            let mut answer = self.range(&shortcut, descending.clone()).await?;
            // It finds fewer only if the keys are not all numbers of one width.
            if answer.kvs().len() as i64 == limit {
                return Ok((answer.take_kvs(), at));
            }
        }
        Ok((self.range(&start, descending).await?.take_kvs(), at))
    }

    /// Decodes a head, with its parts as they were at etcd's revision `at`.
    pub(super) async fn entry(&self, head: &KeyValue, at: i64) -> Result<Entry, StoreError> {
        let key = String::from_utf8_lossy(&head.key()[self.data_key("").len()..]).into_owned();
        match self.value(&key, head.value(), at).await {
            // The reader of a bundle's content finds the damage by hash, and knows the remedy.
            Err(StoreError::Damaged(_)) if key.starts_with(CONTENT) => Ok((key, Bytes::new())),
            value => Ok((key, value?)),
        }
    }

    async fn value(&self, key: &str, head: &[u8], at: i64) -> Result<Bytes, StoreError> {
        let parts = match Head::parse(&self.connection, key, head)? {
            Head::Whole(value) => return Ok(value),
            Head::InParts(parts) => parts,
        };
        let mut joined = Vec::new();
        for part in parts {
            let options = GetOptions::new().with_revision(at);
            let answer = self.range(&part, options).await?;
            joined.extend_from_slice(answer.kvs().first().map_or(&[], KeyValue::value));
        }
        layout::inflate(key, &joined)
    }
}

/// etcd's revision when it answered.
pub(super) fn read_at(answer: &GetResponse) -> i64 {
    answer.header().map_or(0, |header| header.revision())
}

/// If `key` is `prefix` and a padded number, the key whose number is `count` greater.
fn skip_ahead(prefix: &str, key: &str, count: i64) -> Option<String> {
    let digits = key.strip_prefix(prefix)?;
    let number = digits.parse::<u64>().ok()?.checked_add_signed(count)?;
    Some(format!("{prefix}{number:0width$}", width = digits.len()))
}

#[cfg(test)]
mod tests {
    use super::skip_ahead;

    #[test]
    fn a_numbered_key_skips_ahead_and_keeps_its_width() {
        assert_eq!(skip_ahead("a/", "a/0007", 95).unwrap(), "a/0102");
        assert_eq!(skip_ahead("a/", "a/7x", 95), None);
    }
}
