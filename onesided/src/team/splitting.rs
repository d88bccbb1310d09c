//! Making teams out of a team's ranks.

use std::mem;

use farside_runtime::{Error, Result};

use super::{
    call::{Call, Tag},
    channel::Channel,
    collective::Collective,
    context::TeamContext,
    handle::Team,
    plan::Operands,
    shared::Shared,
};

impl Team {
    /// Makes another team of the same ranks, in the same order. Collective.
    ///
    /// Its calls never match this team's, and one team stays usable if the other is broken by a
    /// mismatch or a time-out. So a library or a thread can have a team to itself.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let private = job.duplicate()?;
    /// assert_eq!((private.rank(), private.size()), (job.rank(), job.size()));
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn duplicate(&self) -> Result<Team> {
        let mut collective = self.begin(Call::new(Tag::Duplicate))?;
        collective.round(Tag::Duplicate, &mut ())?;
        let team =
            self.make_teams(collective, [&Vec::from_iter(0..self.size())[..]].into_iter())?;
        Ok(team.expect("every rank is listed"))
    }

    /// Makes a team of the ranks that give the same `colour`. Collective.
    ///
    /// They are numbered in the order of their keys, and for equal keys in that of their ranks
    /// here. A rank without a colour joins no team.
    ///
    /// ```
    /// # let job = farside_onesided::Job::join()?;
    /// let half = job.split(Some(job.rank() % 2), 0)?.unwrap();
    /// assert_eq!(half.rank(), job.rank() / 2);
    /// assert_eq!(half.rank_from_job(job.rank()), Some(half.rank()));
    ///
    /// let host = job.split_by_host()?;
    /// assert_eq!(host.rank_in_job(host.rank())?, job.rank());
    ///
    /// assert_eq!(job.subset(&[0])?.is_some(), job.rank() == 0);
    /// # Ok::<(), farside_onesided::Error>(())
    /// ```
    #[track_caller]
    pub fn split(&self, colour: Option<usize>, key: usize) -> Result<Option<Team>> {
        let mut collective = self.begin(Call::new(Tag::Split))?;
        let own = [usize::from(colour.is_some()), colour.unwrap_or(0), key];
        let mut choices = vec![[0_usize; 3]; self.size()];
        let (own, all) = (bytemuck::bytes_of(&own), bytemuck::cast_slice_mut(&mut choices));
        collective.run(Ok(()), Operands::Allgather { own, all })?;
        let mut ranks: Vec<_> = (0..self.size()).filter(|&rank| choices[rank][0] != 0).collect();
        ranks.sort_by_key(|&rank| choices[rank]);
        self.make_teams(collective, ranks.chunk_by(|&a, &b| choices[a][1] == choices[b][1]))
    }

    /// Makes a team of the ranks on each host, in their present order. Collective.
    #[track_caller]
    pub fn split_by_host(&self) -> Result<Team> {
        let mut collective = self.begin(Call::new(Tag::SplitByHost))?;
        collective.round(Tag::SplitByHost, &mut ())?;
        let team = self.make_teams(collective, self.members().topology.hosts())?;
        Ok(team.expect("every rank is on a host"))
    }

    /// Makes a team of `ranks`, numbered in that order. Collective: every rank of this team gives
    /// the same list, and those that are not on it get `None`.
    #[track_caller]
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Team>> {
        let mut collective = self.begin(Call::new(Tag::Subset).listing(ranks))?;
        collective.run(self.check_distinct(ranks), Operands::None)?;
        self.make_teams(collective, [ranks].into_iter())
    }

    fn check_distinct(&self, ranks: &[usize]) -> Result<()> {
        let mut listed = vec![false; self.size()];
        for &rank in ranks {
            self.members().check(rank)?;
            if mem::replace(&mut listed[rank], true) {
                let problem = format!("rank {rank} is listed twice; list each member once");
                return Err(Error::Argument { problem });
            }
        }
        Ok(())
    }

    /// Makes a team of each of the disjoint `groups`, which all ranks give alike.
    fn make_teams<'a>(
        &self,
        mut collective: Collective<'_>,
        groups: impl Iterator<Item = &'a [usize]>,
    ) -> Result<Option<Team>> {
        let family = collective.next_name();
        let groups: Vec<_> = (0..).map(|number| family.child(number)).zip(groups).collect();
        let own =
            groups.iter().find_map(|&(name, ranks)| Some((self.members().select(ranks)?, name)));

        let exported = own.map(|(members, name)| {
            let node = &self.processes().node;
            let segment = Channel::export(node, name, members.size(), Some(&members))?;
            Ok((TeamContext::open(&members)?, members, name, segment))
        });
        let parts = collective.agree("make its part of a team", 0, exported.transpose())?;
        let contexts = collective.gather_contexts(parts.as_ref().map(|(context, ..)| context))?;
        // The segment must outlast the agreement, or neighbours would blame themselves.
        let channel = parts.as_ref().map(|(context, members, name, segment)| {
            let ranks = groups.iter().find(|(it, _)| it == name).map_or(&[][..], |it| it.1);
            context.connect(ranks.iter().map(|&rank| contexts[rank]));
            Channel::connect(members, *name, segment)
        });
        let what = "reach its neighbours in a team";
        let mut channel = match channel.transpose() {
            Ok(channel) => channel,
            Err(error) => return collective.agree(what, 0, Err(error)),
        };
        if let Err(error) = collective.agree(what, 0, Ok(())) {
            // Other ranks may have finished that last round, and will then wait in the new team.
            let reason = self.members().reason_to_abort(Some(&error));
            channel.iter_mut().for_each(|channel| channel.abort(reason));
            return Err(error);
        }

        // A team of one is not listed: nobody else can reach its memory.
        for &(name, ranks) in groups.iter().filter(|(_, ranks)| ranks.len() > 1) {
            if ranks.contains(&self.rank()) {
                self.0.free_list.add(name);
            } else {
                self.0.free_list.add_foreign(name);
            }
        }
        Ok(parts.zip(channel).map(|((context, members, name, segment), channel)| {
            Self(Shared::new(members, name, segment, channel, context, Some(self.0.clone())))
        }))
    }
}
