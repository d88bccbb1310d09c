//! Jobs that join through an allgather of the program's. The system tests use MPI's.

use std::{env, process::exit};

use farside::{Error, Job, Launch, Op, Result, Transport};
use farside_runtime::control::Launcher;

use crate::PATIENCE;

/// Runs `case` in four processes that are connected only by the launcher's exchange of cards, and
/// returns their exit codes.
fn codes(launch: Launch, test: &str, case: fn(Result<Job>) -> Result<()>) -> Vec<Option<i32>> {
    let Some((launcher, welcome)) = Launcher::connect().unwrap() else {
        let script = r#""$0" --exact "$1" --nocapture; echo $? >"$2/$FARSIDE_RANK""#;
        let folder = env::temp_dir().join(format!("farside-{}-{test}", std::process::id()));
        std::fs::create_dir(&folder).unwrap();
        let test = format!("allgather::{test}");
        let args =
            ["-c".into(), script.into(), env::current_exe().unwrap(), test.into(), folder.clone()];
        launch.timeout(PATIENCE).run_command("sh", args).unwrap();
        let code = |rank: usize| std::fs::read_to_string(folder.join(rank.to_string())).unwrap();
        let codes = (0..4).map(|rank| code(rank).trim().parse().ok()).collect();
        std::fs::remove_dir_all(folder).unwrap();
        return codes;
    };
    let joined = Job::join_with(welcome.rank, welcome.size, |own, all| {
        let mut shares = vec![Vec::new(); welcome.size];
        for piece in own.chunks(1024) {
            shares.iter_mut().zip(launcher.exchange(piece)?).for_each(|(to, it)| to.extend(it));
        }
        all.copy_from_slice(&shares.concat());
        Ok(())
    });
    exit(case(joined).inspect_err(|error| eprintln!("{error}")).is_err().into())
}

#[test]
fn the_job_works_and_hears_of_a_failure() {
    let launch = Launch::new(4).transport(Transport::Udp);
    let codes = codes(launch, "the_job_works_and_hears_of_a_failure", |joined| {
        let job = joined?;
        let mut sum = [Job::join()?.rank()];
        job.allreduce(&mut sum, Op::Sum)?;
        assert_eq!((sum, job.size()), ([6], 4));
        assert!(matches!(Job::join_with(0, 1, |_, _| Ok(())), Err(Error::Argument { .. })));
        job.barrier()?;
        if job.rank() == 2 {
            exit(3);
        }
        assert!(matches!(job.barrier(), Err(Error::PeerLost { rank: 2 })));
        Ok(())
    });
    assert_eq!(codes, [0, 0, 3, 0].map(Some));
}

#[test]
fn one_rank_s_bad_setting_is_everyone_s_error() {
    // One is read before the ranks have each other's addresses, and one after.
    for setting in ["FARSIDE_PEER_TIMEOUT", "FARSIDE_STATS"] {
        let launch = Launch::new(4).rank_env(1, setting, "soon").env("SETTING", setting);
        let codes = codes(launch, "one_rank_s_bad_setting_is_everyone_s_error", |joined| {
            let Err(Error::Refused { rank: 1, reason }) = joined else { panic!("{joined:?}") };
            assert!(reason.contains(&env::var("SETTING").unwrap()), "{reason}");
            Ok(())
        });
        assert_eq!(codes, [Some(0); 4]);
    }
}
