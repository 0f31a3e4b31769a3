//! What befalls the fleet's processes, and the end of it.

use quorate_policies::values::Timestamp;
use rand::RngExt;

use super::{STEP, World, newcomer};
use crate::simulation::{
    instance::Flaw,
    registry::Registry,
    router::Router,
    scene::{LEASE, Violation},
};

impl World {
    pub(super) fn strike(&mut self) {
        let scene = &mut self.scene;
        let until = scene.within(if self.is_gentle {
            LEASE.millis() / 3
        } else {
            2 * LEASE.millis()
        });
        let count = self.routers.len();
        let router = &mut self.routers[scene.dice.random_range(0..count)];
        match scene
            .dice
            .random_range(0..if self.is_gentle { 4 } else { 15 })
        {
            0 => {
                scene.note(format_args!("registry: crashes"));
                scene.count("registry crashes");
                self.registries = vec![Registry {
                    paused_until: until,
                    ..Registry::default()
                }];
            }
            1 => {
                scene.note(format_args!("registry: pauses"));
                self.registries[0].paused_until = until;
            }
            2 if self.registries.len() == 1 => {
                scene.note(format_args!("registry: a second one starts"));
                self.registries.push(Registry::default());
            }
            2 | 3 => router.cut_off_until = until,
            4 => router.restart(scene),
            5 if count == 2 => {
                scene.note(format_args!(
                    "edge-1: another router starts under this name"
                ));
                scene.count("routers under another's name");
                self.routers.push(Router::start("edge-1", scene));
            }
            _ if self.instances.is_empty() => {}
            _ => self.strike_instance(until),
        }
    }

    fn strike_instance(&mut self, until: Timestamp) {
        let scene = &mut self.scene;
        let index = scene.dice.random_range(0..self.instances.len());
        let victim = &mut self.instances[index];
        match scene.dice.random_range(0..8) {
            0 => victim.cut_off_until = until,
            1 => {
                let zone = victim.profile.zone.clone();
                scene.note(format_args!("zone {zone}: is cut off"));
                self.instances
                    .iter_mut()
                    .filter(|one| one.profile.zone == zone)
                    .for_each(|one| one.cut_off_until = until);
            }
            2 => victim.ail(scene),
            3 => {
                // Its successor has another name and the same address.
                for seat in self
                    .seats
                    .iter_mut()
                    .filter(|(name, _)| *name == victim.name)
                {
                    seat.0 = newcomer(&seat.1.zone, scene);
                }
            }
            4 => {
                let twin = victim.reborn(scene);
                self.instances.push(twin);
            }
            5 => {
                scene.note(format_args!("{}: is killed", victim.name));
                scene.count("instance crashes");
                self.instances.remove(index);
            }
            _ => {
                scene.count("instance crashes");
                *victim = victim.reborn(scene);
                victim.flaw = scene.pick(&[
                    None,
                    None,
                    Some(Flaw::OtherDigest),
                    Some(Flaw::OtherValidator),
                ]);
            }
        }
    }

    /// Ends the faults, and waits until nothing that they delayed is still on its way.
    pub(super) fn heal(&mut self) -> Result<(), Violation> {
        let scene = &mut self.scene;
        scene.note(format_args!("the faults end"));
        (scene.mishap, self.store.mishap) = (0.0, 0.0);
        for instance in self
            .instances
            .iter_mut()
            .filter(|instance| instance.flaw.is_some())
        {
            *instance = instance.reborn(scene);
        }
        (0..3 * LEASE.millis() / STEP.millis()).try_for_each(|_| self.step())
    }
}
