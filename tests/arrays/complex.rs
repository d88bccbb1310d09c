//! Complex numbers. Their parts are small integers here, so every result is exact.

use std::fmt::Debug;

use farside::{
    Job, Layout, Op, Result, Scalar,
    array::{
        Array, Distribution, Float,
        ndarray::{Array2, ShapeBuilder},
    },
    num_complex::{Complex32, Complex64, c32, c64},
};

use crate::{cases::Cases, mistakes::fails, support::Fabric};

on_every_fabric!(sizes [3]; accumulates_and_reductions);

fn accumulates_and_reductions(job: &Job) -> Result<()> {
    combine(job, |re, im| c32(re as f32, im as f32))?;
    combine(job, |re, im| c64(re as f64, im as f64))
}

/// Products by powers of `i` commute, and one that was torn or lost would show.
fn combine<T: Scalar + PartialEq + Debug>(job: &Job, number: fn(i32, i32) -> T) -> Result<()> {
    // Many packets, and more than a stripe.
    const LEN: usize = 17_000;
    let (size, i) = (job.size() as i32, number(0, 1));
    let turned = |it: T, turns| (0..turns).fold(it, |it, _| it.combine(Op::Product, i));
    let values = |times: i32| (0..LEN as i32).map(move |at| number(times * at, times));

    let (mut window, turns) = (job.window::<T>(LEN)?, vec![i; LEN]);
    window.fence(|epoch| epoch.accumulate(0, 0, Op::Sum, &Vec::from_iter(values(1))))?;
    window.fence(|epoch| {
        epoch.fetch_op(0, 1, Op::Product, i)?;
        epoch.update(0, 0, Op::Product, i)?;
        epoch.get_accumulate(0, 2, Op::Product, &turns[2..], &mut turns[2..].to_vec())?;
        for start in [0, 1] {
            let (at, whole) = (Layout::strided(start, LEN / 2, 1, 2), Layout::from(0..LEN / 2));
            epoch.accumulate_layout(0, 0, &at, Op::Product, &turns[..LEN / 2], &whole)?;
        }
        Ok(())
    })?;
    if job.rank() == 0 {
        assert!(window.local()?.iter().copied().eq(values(size).map(|it| turned(it, 2 * size))));
    }
    window.fence(|epoch| {
        epoch.swap(job.rank(), 0, i)?;
        epoch.add(job.rank(), 0, number(2, 3))?;
        assert_eq!(epoch.fetch_add(job.rank(), 0, number(1, 1))?, number(2, 4));
        assert_eq!(epoch.fetch_op(job.rank(), 0, Op::Keep, i)?, number(3, 5));
        Ok(())
    })?;

    let (mut sums, mut product, mut scanned) = (Vec::from_iter(values(1)), [i], [i]);
    job.allreduce(&mut sums, Op::Sum)?;
    job.allreduce(&mut product, Op::Product)?;
    job.scan(&mut scanned, Op::Product)?;
    assert!(sums.into_iter().eq(values(size)));
    assert_eq!([product[0], scanned[0]], [turned(i, size - 1), turned(i, job.rank() as i32)]);
    job.barrier()
}

#[test]
fn what_has_no_meaning_is_refused() {
    for fabric in [Fabric::Shm, Fabric::Udp] {
        fabric.run(&[2], |job| {
            let (one, peer) = (Complex32::ONE, 1 - job.rank());
            let mut window = job.window::<Complex32>(1)?;
            window.fence(|epoch| {
                assert_eq!(epoch.compare_swap(peer, 0, Complex32::ZERO, -one)?, Complex32::ZERO);
                fails(epoch.accumulate(peer, 0, Op::Max, &[one]), "Dsm", "no order");
                fails(
                    epoch.get_accumulate(peer, 0, Op::Max, &[one], &mut [one]),
                    "Dsm",
                    "no order",
                );
                fails(epoch.fetch_op(peer, 0, Op::Max, one), "Dsm", "no order");
                fails(epoch.update(peer, 0, Op::Max, one), "Dsm", "no order");
                Ok(())
            })?;
            assert_eq!(window.local()?[0], -one);
            fails(job.allreduce(&mut [one], Op::Min), "Dsm", "no order");
            fails(job.reduce(0, &mut [one], Op::Min), "Dsm", "no order");
            fails(job.scan(&mut [one], Op::Max), "Dsm", "no order");

            let mut array = Array::<Complex64, 2>::new(job, [2, 2], &Distribution::block())?;
            array.fence(|access| {
                let (zero, one) = (Complex64::ZERO, Complex64::ONE);
                fails(access.compare_swap([0, 0], zero, one), "Dsm", "up to 8 bytes");
                fails(access.accumulate([0..2, 0..2], Op::Max, &[one; 4]), "Dsm", "no order");
                access.add([1, 1], Complex64::I)
            })?;
            fails(array.reduce(Op::Max), "Dsm", "no order");
            assert_eq!(array.sum()?, c64(0.0, 2.0));
            Ok(())
        });
    }
}

fn matrix(
    cases: &mut Cases<'_>,
    shape: [usize; 2],
) -> Result<(Array<Complex64, 2>, Array2<Complex64>)> {
    let mut part = || cases.below(19) as f64 - 9.0;
    let model = Array2::from_shape_simple_fn(shape, || c64(part(), part()));
    let mut array = Array::new(cases.job, shape, &cases.distribution(shape).0)?;
    array.fill_with(|index| model[index])?;
    Ok((array, model))
}

fn whole(array: &mut Array<Complex64, 2>) -> Result<Array2<Complex64>> {
    array.fence(|access| access.get_array(access.shape().map(|len| 0..len)))
}

pub fn matrices(cases: &mut Cases<'_>) -> Result<()> {
    let [rows, columns] = cases.shape();
    let inner = if cases.below(8) == 0 { 250 + cases.below(30) } else { cases.below(12) };
    let ((left, a), (right, b)) = (matrix(cases, [rows, inner])?, matrix(cases, [inner, columns])?);
    let (mut result, c) = matrix(cases, [rows, columns])?;
    let factors = [c64(0.0, 0.0), c64(1.0, 0.0), c64(-2.0, 0.0), c64(2.0, -3.0)];
    let [alpha, beta] = [(); 2].map(|()| factors[cases.below(4)]);
    result.matmul(alpha, &left, &right, beta)?;
    assert_eq!(whole(&mut result)?, a.dot(&b) * alpha + c * beta);

    let squares: f64 = a.iter().map(Complex64::norm_sqr).sum();
    assert_eq!((left.sum()?, left.dot(&left)?), (a.sum(), (&a * &a).sum()));
    assert_eq!(
        (left.norm()?, left.as_patch().conj().dot(&left)?),
        (squares.sqrt(), squares.into())
    );

    let (mut square, old) = matrix(cases, [rows; 2])?;
    let adjoint = |it: &Array2<Complex64>| it.t().mapv(|it| it.conj());
    square.hermitize()?;
    square.as_patch_mut().matmul(alpha, &left, left.as_patch().adjoint(), Complex64::ONE)?;
    let expected = (&old + adjoint(&old)) / 2.0 + a.dot(&adjoint(&a)) * alpha;
    assert_eq!(whole(&mut square)?, expected);
    Ok(())
}

#[test]
fn a_local_product_takes_matrices_in_either_order() {
    let value = |(row, column)| c32(row as f32 - 1.0, (row * column) as f32);
    let (alpha, beta) = (c32(1.0, 2.0), c32(0.0, -1.0));
    for by_columns in [false, true] {
        let [a, b, mut c] = [(3, 4), (4, 5), (3, 5)]
            .map(|shape| Array2::from_shape_fn(shape.set_f(by_columns), value));
        let expected = Array2::from_shape_fn((3, 5), |(i, j)| {
            alpha * (0..4).map(|k| a[[i, k]] * b[[k, j]]).sum::<Complex32>() + beta * c[[i, j]]
        });
        Float::multiply(alpha, [a.view(), b.view()], beta, c.view_mut());
        assert_eq!(c, expected);
    }
}

#[test]
fn a_local_product_may_have_no_rows() {
    let [a, b, mut c] = [(0, 3), (3, 2), (0, 2)].map(Array2::<Complex64>::zeros);
    Float::multiply(Complex64::ONE, [a.view(), b.view()], Complex64::ZERO, c.view_mut());
    assert_eq!(c.dim(), (0, 2));
}

#[test]
fn an_operation_without_meaning_is_refused_at_once_and_breaks_nothing() {
    for fabric in [Fabric::Udp, Fabric::Checked] {
        fabric.run(&[2], |job| {
            let (mut window, peer, one) =
                (job.window::<Complex64>(1)?, 1 - job.rank(), Complex64::ONE);
            let mut old = [one];
            window.fence(|epoch| {
                assert!(epoch.start_fetch_op(peer, 0, Op::Max, one).is_err());
                assert!(epoch.start_compare_swap(peer, 0, one, one).is_err());
                assert!(epoch.start_get_accumulate(peer, 0, Op::Min, &[one], &mut old).is_err());
                assert!(epoch.update(peer, 0, Op::Min, one).is_err());
                assert!(epoch.accumulate(peer, 0, Op::Max, &[one]).is_err());
                epoch.accumulate(peer, 0, Op::Sum, &[one])
            })?;
            assert_eq!(window.local()?[0], one);
            job.barrier()
        });
    }
}
