// Panics pass through functions that also return. It prints "caught 5 sum 45".
#[inline(never)]
fn check(n: u64) -> u64 {
    assert!(n % 2 == 0);
    n
}

#[inline(never)]
fn fetch<T: Into<u64>>(n: T) -> u64 {
    check(n.into()) + 5
}

fn main() {
    std::panic::set_hook(Box::new(|_| {}));
    let (mut caught, mut sum) = (0, 0);
    for n in 0..std::env::args().count() as u32 * 10 {
        match std::panic::catch_unwind(|| fetch(n)) {
            Ok(value) => sum += value,
            Err(_) => caught += 1,
        }
    }
    eprintln!("caught {} sum {}", caught, sum);
}
