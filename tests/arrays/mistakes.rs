//! Wrong calls: each is an error on every rank that it concerns, and the team carries on.

use std::fmt::Debug;

use farside::{
    Error, Op, Result,
    array::{Array, Distribution, Split},
};

use crate::support::Fabric;

type Matrix = Array<f64, 2>;

#[track_caller]
pub fn fails(result: Result<impl Debug>, kind: &str, cause: &str) {
    let error = format!("{:?}", result.unwrap_err());
    assert!(error.starts_with(kind) && error.contains(cause), "{error}");
}

#[test]
fn a_bad_shape_or_distribution_is_refused() {
    Fabric::Shm.run(&[2], |job| {
        let (block, sizes) = (Distribution::block, |it| [Split::Sizes(it), Split::Whole]);
        for (shape, distribution, cause) in [
            ([usize::MAX, 2], block(), "too large"),
            ([0, usize::MAX], block(), "too large"),
            ([4, 4], block().ghosts([usize::MAX, 0]), "too large"),
            ([4, 4], block().grid([2, 2]), "a team of 2"),
            ([4, 4], block().grid([0, 2]), "a team of 2"),
            ([4, 4], Distribution::rows().grid([1, 2]), "axis 1 is whole"),
            ([4, 4], Distribution::block_cyclic([2, 0]), "axis 1 has blocks of 0"),
            ([4, 4], Distribution::cyclic().ghosts([1, 0]), "cannot have ghost cells"),
            ([4, 4], block().ghosts([5, 0]).periodic([true; 2]), "not 5"),
            ([4, 4], Distribution::new(sizes(vec![usize::MAX, 5])), "add up to"),
            ([4, 4], Distribution::new(sizes(vec![4])).grid([2, 1]), "has 1 sizes"),
        ] {
            fails(Matrix::new(job, shape, &distribution), "Argument", cause);
        }
        fails(Matrix::new(job, [1 << 31; 2], &block()), "Refused", "could not make its part");
        job.barrier()
    });
}

#[test]
fn ranks_that_disagree_all_hear_of_it() {
    Fabric::Shm.run(&[3], |job| {
        let (odd, block) = (job.rank() % 2, Distribution::block());
        fails(Matrix::new(job, [4, 4 + odd], &block), "Mismatch", "[4, 5]");
        let either = [Distribution::block(), Distribution::cyclic()];
        fails(Matrix::new(job, [4, 4], &either[odd]), "Mismatch", "Cyclic");
        let mut pair = [Matrix::new(job, [4, 4], &block)?, Matrix::new(job, [4, 4], &block)?];
        fails(pair[odd].update_ghosts(), "Mismatch", "ghost cells of array");
        fails(if odd == 1 { pair[0].fill(1.0) } else { pair[0].scale(2.0) }, "Mismatch", "fill");
        fails(pair[0].patch_mut([0..1, 0..1 + odd]).fill(1.0), "Mismatch", "[0..1, 0..2]");
        let result = pair[0].histogram(2, |_| Some(2 * odd));
        fails(result, ["Refused", "Argument"][odd], "no bin 2");
        assert_eq!(pair[0].sum()?, 0.0);
        Ok(())
    });
}

#[test]
fn operands_must_suit_each_other() {
    Fabric::Shm.run(&[2], |job| {
        let block = Distribution::block();
        let (mut a, b) = (Matrix::new(job, [2, 3], &block)?, Matrix::new(job, [2, 4], &block)?);
        fails(a.axpy(1.0, &b), "Argument", "needs shape [2, 3]");
        fails(a.dot(&b), "Argument", "needs shape [2, 3]");
        fails(a.copy_from(&b), "Argument", "needs shape [2, 3]");
        fails(a.transpose_from(&b), "Argument", "needs shape [3, 2]");
        fails(a.matmul(1.0, &b, &b, 0.0), "Argument", "needs shape [4, 3]");
        fails(a.reduce(Op::Keep), "Argument", "no reduction");
        fails(a.histogram(usize::MAX, |_| None), "Argument", "no memory");
        fails(a.team_along(2), "Argument", "no axis 2");
        fails(a.symmetrize(), "Argument", "not square");
        fails(a.patch_mut([0..2, 0..4]).fill(1.0), "Argument", "not within");
        fails(a.as_patch_mut().copy_from(b.patch([0..2, 2..5])), "Argument", "not within");
        fails(a.patch_mut([0..2, 0..1]).axpy(1.0, &b), "Argument", "needs shape [2, 1]");
        fails(a.as_patch().t().dot(&a), "Argument", "needs shape [3, 2]");
        fails(a.as_patch_mut().matmul(1.0, &b, b.as_patch().t(), 0.0), "Argument", "shape [4, 3]");
        fails(b.patch([0..3, 0..1]).to_array(&block), "Argument", "not within");
        let apart = Matrix::new(&job.subset(&[1, 0])?.unwrap(), [2, 3], &block)?;
        fails(a.copy_from(&apart), "Argument", "different teams");
        fails(a.as_patch_mut().copy_from(&apart), "Argument", "different teams");

        let own = a.update_ghosts_with(|_| Err::<(), _>(Error::other("mine")));
        fails(own, "Other", "mine");
        job.barrier()
    });
}

#[test]
fn a_bad_index_writes_nothing() {
    Fabric::Shm.run(&[2], |job| {
        let mut a = Matrix::new(job, [2, 3], &Distribution::cyclic())?;
        let plan = Matrix::new(job, [2, 3], &Distribution::rows())?.plan([[0, 0]])?;
        fails(a.plan([[2, 0]]), "Argument", "outside");
        fails(a.partition().global_index(2, [0, 0]), "Argument", "outside rank 2's part");
        a.fence(|access| {
            let (listed, backwards) = ([[0, 0], [0, 3]], std::ops::Range { start: 2, end: 1 });
            fails(access.put([0..2, 0..4], &[1.0; 8]), "Argument", "not within");
            fails(access.put([0..2, 0..3], &[1.0; 5]), "Argument", "the slice has 5");
            fails(access.get([backwards, 0..3], &mut []), "Argument", "not within");
            fails(access.get_array([0..usize::MAX, 0..3]), "Argument", "not within");
            fails(access.get([0..1, 0..1], &mut [0.0; 2]), "Argument", "the slice has 2");
            fails(access.start_get([0..1, 0..1], &mut []), "Argument", "the slice has 0");
            fails(access.start_put([2..3, 0..1], &[1.0]), "Argument", "not within");
            fails(access.accumulate_scaled([0..1, 0..2], 2.0, &[1.0]), "Argument", "slice has 1");
            fails(access.store([usize::MAX, 0], 1.0), "Argument", "outside");
            fails(access.scatter(&listed, &[1.0; 2]), "Argument", "[0, 3] is outside");
            fails(access.update_each(&listed, Op::Sum, &[1.0; 2]), "Argument", "outside");
            fails(access.gather(&listed[..1], &mut []), "Argument", "do not match");
            fails(access.gather_planned(&plan, &mut [0.0]), "Argument", "another shape");
            Ok(())
        })?;
        assert_eq!(a.norm()?, 0.0);
        Ok(())
    });
}
