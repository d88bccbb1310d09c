//! What is packed is what is unpacked, and XDR is XDR.

use bytemuck::{cast_slice, pod_collect_to_vec};
use farside_pvm::{Buffer, Complex, Encoding, Error, Item};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

/// Values of the type with this number, to pack and to unpack with these strides.
#[derive(Clone, Debug)]
struct Run {
    kind: u8,
    words: Vec<[u64; 2]>,
    strides: (usize, usize),
}

/// What can be done with a run, whatever its type.
struct Typed {
    pack: fn(&Run, &mut Buffer),
    check: fn(&Run, &mut Buffer),
}

fn values<T: Item>(run: &Run, buffer: &Buffer) -> Vec<T> {
    let narrowed = |word: u64| match run.kind {
        6 if buffer.encoding() == Encoding::Xdr => word as i32 as u64,
        7 if buffer.encoding() == Encoding::Xdr => word as u32 as u64,
        _ => word,
    };
    pod_collect_to_vec(&run.words.iter().map(|pair| pair.map(narrowed)).collect::<Vec<_>>())
}

fn typed<T: Item>() -> Typed {
    let pack = |run: &Run, buffer: &mut Buffer| {
        let values = values::<T>(run, buffer);
        let packed = match run.strides.0 {
            1 => buffer.pack(&values),
            stride => buffer.pack_strided(&values, stride),
        };
        packed.unwrap();
    };
    let check = |run: &Run, buffer: &mut Buffer| {
        let (sent, stride) =
            (values::<T>(run, buffer).into_iter().step_by(run.strides.0), run.strides.1);
        let spaced = |value| [value].into_iter().chain([T::zeroed(); 3]).take(stride);
        let expected: Vec<T> = sent.flat_map(spaced).collect();
        let mut got = vec![T::zeroed(); expected.len()];
        if stride == 1 { buffer.unpack(&mut got) } else { buffer.unpack_strided(&mut got, stride) }
            .unwrap();
        assert_eq!(cast_slice::<_, u8>(&got), cast_slice::<_, u8>(&expected));
    };
    Typed { pack, check }
}

const TYPES: [fn() -> Typed; 12] = [
    typed::<u8>,
    typed::<i8>,
    typed::<i16>,
    typed::<u16>,
    typed::<i32>,
    typed::<u32>,
    typed::<i64>,
    typed::<u64>,
    typed::<f32>,
    typed::<f64>,
    typed::<Complex<f32>>,
    typed::<Complex<f64>>,
];

fn runs() -> impl Strategy<Value = Run> {
    (0..TYPES.len() as u8, vec(any::<[u64; 2]>(), 0..40), (1..4_usize, 1..4_usize))
        .prop_map(|(kind, words, strides)| Run { kind, words, strides })
}

fn encodings() -> impl Strategy<Value = Encoding> {
    prop_oneof![Just(Encoding::Xdr), Just(Encoding::Raw)]
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_mixture_comes_back_even_from_inside_another_message(
        (inner, outer) in (encodings(), encodings()),
        runs in vec((runs(), vec(1..=127_u8, 0..9)), 0..6),
    ) {
        let mut message = Buffer::new(inner);
        for (run, text) in &runs {
            (TYPES[run.kind as usize]().pack)(run, &mut message);
            message.pack_str(str::from_utf8(text)?)?;
        }
        prop_assert!(inner == Encoding::Raw || message.as_bytes().len().is_multiple_of(4));
        let mut message = Buffer::new(outer).pack_message(&message)?.unpack_message()?;
        for (run, text) in &runs {
            (TYPES[run.kind as usize]().check)(run, &mut message);
            prop_assert_eq!(message.unpack_str()?.as_bytes(), text);
        }
        prop_assert!(matches!(message.unpack_one::<u8>(), Err(Error::NoData)));
    }

    #[test]
    fn a_long_is_kept_whole_or_refused(value: i64, shift in 0..64_u32, encoding in encodings()) {
        let (value, mut buffer) = (value >> shift, Buffer::new(encoding));
        if encoding == Encoding::Raw || i32::try_from(value).is_ok() {
            prop_assert_eq!(buffer.pack(&[value])?.unpack_one::<i64>()?, value);
        } else {
            prop_assert!(matches!(buffer.pack(&[0, value]), Err(Error::Overflow)));
            prop_assert!(matches!(buffer.pack_strided(&[0, 0, value], 2), Err(Error::Overflow)));
            prop_assert!(buffer.as_bytes().is_empty());
        }
    }

    #[test]
    fn a_failed_unpack_takes_nothing(words in vec(-2..12_i32, 0..10), encoding in encodings()) {
        let mut buffer = Buffer::new(encoding);
        buffer.pack(&words)?;
        prop_assert!(matches!(buffer.unpack(&mut vec![0; words.len() + 1]), Err(Error::NoData)));
        if buffer.unpack_message().is_err() && buffer.unpack_c_str().is_err() {
            prop_assert_eq!(buffer.remaining::<i32>(), words.len());
        }
    }
}

#[test]
fn the_default_encoding_is_xdr() -> Result<(), Error> {
    let mut buffer = Buffer::default();
    buffer.pack(&[-2_i16])?.pack(&[258_u64])?.pack(b"a")?.pack(&[1.0_f32])?.pack(&[-2.0_f64])?;
    let expected =
        b"\xff\xff\xff\xfe\0\0\x01\x02a\0\0\0\x3f\x80\0\0\xc0\0\0\0\0\0\0\0\0\0\0\x02b\0\0\0";
    assert_eq!(buffer.pack_str("b")?.as_bytes(), expected);
    Ok(())
}
