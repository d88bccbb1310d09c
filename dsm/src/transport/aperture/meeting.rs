//! Forming a job of nodes that share nothing but the region.

use std::{
    sync::Arc,
    thread::sleep,
    time::{Duration, Instant},
};

use super::{
    Aperture, Refusal,
    header::{Header, LONGEST_CARD, Seat},
    tenancy::{GRACE, Tenancy},
};
use crate::{Config, Error, Key, Result};

const GLANCE: Duration = Duration::from_millis(2);

/// Nodes that have no launcher in common, getting their key and addresses through an [`Aperture`].
/// Both calls are collective.
///
/// Rank 0 takes the region and leaves its key there. The others write nothing until they have seen
/// it alive, so they never join what a crashed job left behind.
///
/// ```
/// # use farside_dsm::{Address, Aperture, Config, Key, Meeting, Node, Transport};
/// # use std::os::fd::AsRawFd;
/// # let file = farside_os::fd::anonymous_file("example")?;
/// # file.set_len(16 << 20)?;
/// # let device = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
/// let mut config = Config::new(Key::random()?);
/// config.transport = Transport::Aperture;
/// config.aperture = Some(Aperture::new(&device));
///
/// let meeting = Meeting::join(&mut config)?.unwrap();
/// let node = Node::new(config)?;
/// let cards = meeting.exchange(&node.address().to_bytes())?;
/// assert_eq!(Address::from_bytes(&cards[0])?, *node.address());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Meeting {
    tenancy: Arc<Tenancy>,
    began: Instant,
    limit: Duration,
}

impl Meeting {
    /// Waits for rank 0, and changes `config` to that of a node of its job. Gives `None` if
    /// `config` has no aperture. Collective.
    pub fn join(config: &mut Config) -> Result<Option<Self>> {
        let Some(mut aperture) = config.aperture.clone() else { return Ok(None) };
        let (header, began) = (aperture.open()?, Instant::now());
        if aperture.rank != 0 {
            config.key = await_key(&header, &aperture).map_err(|why| header.region.refuse(why))?;
        }
        let tenancy = Tenancy::take(header, &aperture, config, None)?;
        if aperture.rank == 0 {
            tenancy.header.set_key(&config.key);
        }
        let limit = aperture.join_timeout;
        aperture.tenancy = Some(tenancy.clone());
        config.aperture = Some(aperture);
        Ok(Some(Self { tenancy, began, limit }))
    }

    /// Returns every node's card, by rank, once all have given theirs. A card has at most 127
    /// bytes, which is enough for an [`Address`](crate::Address). Collective.
    pub fn exchange(self, card: &[u8]) -> Result<Vec<Vec<u8>>> {
        let Tenancy { header, job, rank, .. } = &*self.tenancy;
        if card.len() > LONGEST_CARD {
            let value = card.len().to_string();
            return Err(Error::Setting { name: "a card's length", value, expected: "at most 127" });
        }
        self.tenancy.confirm();
        header.set_card(*rank, card);
        self.tenancy.announce(Seat::HAS_CARD);
        let card_of = |rank| loop {
            let flag = |flag| header.seat(*job, rank).is_some_and(|seat| seat.has(flag));
            let (has_left, waited) = (flag(Seat::HAS_LEFT), self.began.elapsed());
            if flag(Seat::HAS_CARD) {
                return Ok(header.card(rank));
            }
            if has_left || waited > self.limit {
                return Err(header.region.refuse(Refusal::Absent { rank, waited }));
            }
            self.tenancy.beat();
            sleep(GLANCE);
        };
        (0..header.seats).map(card_of).collect()
    }
}

fn await_key(header: &Header, aperture: &Aperture) -> Result<Key, Refusal> {
    let (began, rank) = (Instant::now(), aperture.rank);
    let (mut watched, mut since, mut pulse) = (None, began, 0);
    while began.elapsed() < aperture.join_timeout {
        let key = header.key();
        let job = header.job_id(&key, &aperture.job_name);
        let job = header.tenant().map(|tenant| tenant.job).filter(|&tenant| tenant == job);
        if job != watched {
            (watched, since, pulse) = (job, Instant::now(), header.pulse());
        }
        let has_beaten = std::mem::replace(&mut pulse, header.pulse()) != pulse;
        // Or the pulse may be that of the job's successor.
        let job = job.filter(|&job| header.tenant().is_some_and(|tenant| tenant.job == job));
        match job.filter(|_| has_beaten).map(|job| header.seat(job, rank)) {
            Some(None) => return Ok(key),
            Some(Some(seat))
                if !seat.has(Seat::HAS_LEFT) && !aperture.overwrite && since.elapsed() > GRACE =>
            {
                return Err(Refusal::RankTaken { rank });
            }
            _ => sleep(GLANCE),
        }
    }
    Err(Refusal::Absent { rank: 0, waited: began.elapsed() })
}
