//! What a leader keeps of old generations.

use std::time::Duration;

use quorate_policies::{
    control::keys::Archive,
    protocol::RolloutStatus,
    releases::{Publish, Terms},
    values::{Digest, Generation},
};
use quorate_registry::{Settings, leadership::Leadership};

use crate::{
    embedded,
    files::{config, listing, upload},
    noise,
};

#[tokio::test(start_paused = true)]
async fn old_generations_lose_their_files_and_keep_their_history() {
    let (_folder, store) = embedded();
    let settings = Settings {
        retain: 2,
        ..Settings::default()
    };
    let (leadership, _tasks) = Leadership::start(store, &settings).await.unwrap();
    let contents = [1, 2, 3, 4].map(|seed| noise(seed, 100));
    for content in &contents {
        let hash = Digest::of(content);
        upload(&leadership.files, hash, content).await.unwrap();
        let publish = Publish {
            files: listing(hash, content.len()),
            supersede: true,
            ..Publish::default()
        };
        let published = leadership.leader.decide(move |control, now| {
            control.publish(&config(), &publish, Terms::default(), "ci", now)
        });
        published.await.unwrap();
    }
    // Instances keep a superseded generation until the promoter has seen the routers drop it.
    tokio::time::sleep(Duration::from_secs(1)).await;
    tokio::time::advance(Duration::from_secs(3600)).await;
    leadership.sweep().await.unwrap();

    let hashes = contents.map(|content| Digest::of(&content));
    assert_eq!(
        leadership.files.missing(&config(), &hashes).await.unwrap(),
        hashes[..2]
    );
    leadership
        .history
        .release(&config(), Generation::new(1))
        .await
        .unwrap();
    let ended = leadership
        .history
        .get(Archive::Rollout, &config(), 1)
        .await
        .unwrap();
    let ended: RolloutStatus = serde_json::from_slice(&ended).unwrap();
    assert_eq!(ended.digest, listing(hashes[0], 100).digest());
}
