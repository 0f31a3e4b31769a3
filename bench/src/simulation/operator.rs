//! Operators who publish and give orders at random, whatever the state.

use quorate_policies::{
    protocol::{Action, Order},
    releases::{FileEntry, Publish},
    rollouts::{OnBreach, Plan, Stage},
    values::{Digest, Span, Weight},
};

use super::{
    scene::{Call, Message, Scene},
    truth::{Nature, Truth},
};

pub const DEADLINE: Span = Span::from_secs(40);

pub fn plan(stage: Option<Vec<Stage>>) -> Plan {
    let mut plan = Plan {
        stage,
        deadline: DEADLINE,
        guard: Span::from_secs(1),
        bake: Span::from_millis(200),
        ..Plan::default()
    };
    plan.quorum.health_window = Span::from_millis(300);
    plan.quorum.settle = Span::from_secs(2);
    plan.budget.min_requests = 5;
    plan
}

pub fn publish(
    nature: Nature,
    plan: Plan,
    supersede: bool,
    truth: &mut Truth,
    scene: &mut Scene,
) -> Digest {
    let number = scene.fresh();
    let file = FileEntry {
        path: "app.toml".parse().expect("a path"),
        hash: Digest::of(&number.to_be_bytes()),
        length: 8,
    };
    let publish = Publish {
        files: vec![file].try_into().expect("a listing"),
        operation: Some(u128::from(number).into()),
        plan: Some(plan),
        supersede,
        ..Publish::default()
    };
    let digest = publish.files.digest();
    truth.natures.insert(digest, nature);
    scene.note(format_args!(
        "operator: publishes {} ({nature:?})",
        digest.short()
    ));
    scene.send(Message::Call(Call::Publish(Box::new(publish))));
    digest
}

pub fn order(action: Action, scene: &mut Scene) {
    let order = Order {
        operation: Some(u128::from(scene.fresh()).into()),
        ..action.into()
    };
    scene.send(Message::Call(Call::Order(Box::new(order))));
}

pub fn act(truth: &mut Truth, scene: &mut Scene) {
    let weight = Weight::percent(scene.pick(&[0, 10, 50, 100]));
    if scene.chance(0.4) {
        let stage = Stage {
            weight: weight.max(Weight::percent(10)),
            manual: scene.chance(0.5),
            ..Stage::default()
        };
        let mut plan = plan(
            scene
                .pick(&[None, Some(0), Some(0), Some(1)])
                .map(|count| vec![stage; count]),
        );
        plan.quorum.zone = scene.chance(0.3).then_some(Weight::FULL);
        plan.on_breach = scene.pick(&[OnBreach::Rollback, OnBreach::Rollback, OnBreach::Pause]);
        let nature = scene.pick(&[
            Nature::Good,
            Nature::Good,
            Nature::Good,
            Nature::Good,
            Nature::Invalid,
            Nature::CrashesOnStart,
            Nature::FailsRequests,
        ]);
        publish(nature, plan, scene.chance(0.2), truth, scene);
        return;
    }
    let action = match scene.pick(&[0, 1, 1, 1, 2, 3, 3, 4, 5, 5, 6, 7]) {
        0 => Action::Weight {
            weight,
            expires_after: scene.chance(0.5).then_some(Span::from_secs(1)),
        },
        1 => Action::Advance,
        2 => Action::Pause,
        3 => Action::Resume,
        4 => Action::Abort,
        5 => Action::Rollback { to: None },
        6 => Action::Waive,
        _ => Action::Confirm { to: None },
    };
    order(action, scene);
}
