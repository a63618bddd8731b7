//! Compiles the table of [`super::syscall_table`] into a classic BPF filter.

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_K, BPF_LD, BPF_RET, BPF_W,
    sock_filter,
};

use super::arch::AUDIT_ARCH;
use super::syscall::low_bits;

const NUMBER_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
const ARGUMENTS_OFFSET: u32 = 16;

/// What happens to a system call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FilterAction {
    Allow,
    /// The supervisor answers it.
    Notify,
    /// The system call returns this error number. Zero pretends success.
    Fail(i32),
    If {
        argument: u32,
        test: Test,
        then: &'static FilterAction,
        otherwise: &'static FilterAction,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Test {
    /// Tests the low 32 bits, which is all that the kernel reads of an `int`.
    HasAnyBit(u32),
    IsOneOf(&'static [u32]),
    /// Tests all 64 bits.
    IsNull,
    FitsIn32Bits,
}

/// Calls that are not in `table`, the x32 ABI's among them, get ENOSYS, as on an older kernel.
pub(super) fn compile(mut table: Vec<(i64, FilterAction)>) -> Vec<sock_filter> {
    let unknown = FilterAction::Fail(libc::ENOSYS);
    table.sort_by_key(|(number, _)| *number);
    let mut ranges = vec![(0, unknown)];
    for (number, action) in table {
        let number = low_bits(number.cast_unsigned());
        ranges.pop_if(|(start, _)| *start == number);
        if ranges.last().is_none_or(|(_, last)| *last != action) {
            ranges.push((number, action));
        }
        ranges.push((number + 1, unknown));
    }
    let mut program = vec![load(ARCH_OFFSET)];
    let native = [vec![load(NUMBER_OFFSET)], search(&ranges)].concat();
    program.extend(branch(
        BPF_JEQ,
        AUDIT_ARCH,
        native,
        vec![finish(libc::SECCOMP_RET_KILL_PROCESS)],
    ));
    program
}

pub(super) fn allow_all() -> Vec<sock_filter> {
    act(&FilterAction::Allow)
}

/// A binary search over ranges of call numbers, each given by its start.
fn search(ranges: &[(u32, FilterAction)]) -> Vec<sock_filter> {
    match ranges.split_at(ranges.len() / 2) {
        ([], [(_, action), ..]) => act(action),
        (low, high @ [(start, _), ..]) => branch(BPF_JGE, *start, search(high), search(low)),
        (_, []) => act(&FilterAction::Fail(libc::ENOSYS)),
    }
}

fn act(action: &FilterAction) -> Vec<sock_filter> {
    let (offset, test, then, otherwise) = match *action {
        FilterAction::Allow => return vec![finish(libc::SECCOMP_RET_ALLOW)],
        FilterAction::Notify => return vec![finish(libc::SECCOMP_RET_USER_NOTIF)],
        FilterAction::Fail(errno) => {
            return vec![finish(libc::SECCOMP_RET_ERRNO | errno.cast_unsigned())];
        }
        FilterAction::If { argument, test, then, otherwise } => {
            (ARGUMENTS_OFFSET + 8 * argument, test, act(then), act(otherwise))
        }
    };
    let tested = match test {
        Test::HasAnyBit(mask) => branch(BPF_JSET, mask, then, otherwise),
        Test::IsOneOf(values) => {
            values.iter().fold(otherwise, |rest, value| branch(BPF_JEQ, *value, then.clone(), rest))
        }
        Test::FitsIn32Bits => {
            [vec![load(offset + 4)], branch(BPF_JEQ, 0, then, otherwise)].concat()
        }
        Test::IsNull => {
            let high =
                [vec![load(offset + 4)], branch(BPF_JEQ, 0, then, otherwise.clone())].concat();
            branch(BPF_JEQ, 0, high, otherwise)
        }
    };
    [vec![load(offset)], tested].concat()
}

/// Compiles a test and its two sides, each of which ends in a return. A conditional jump reaches only 255 instructions.
fn branch(
    comparison: u32,
    operand: u32,
    then: Vec<sock_filter>,
    otherwise: Vec<sock_filter>,
) -> Vec<sock_filter> {
    let test =
        |if_true, if_false| instruction(BPF_JMP | comparison | BPF_K, operand, if_true, if_false);
    let head = match u8::try_from(otherwise.len()) {
        Ok(distance) => vec![test(distance, 0)],
        Err(_) => {
            vec![test(0, 1), instruction(BPF_JMP | BPF_JA, low_bits(otherwise.len() as u64), 0, 0)]
        }
    };
    [head, otherwise, then].concat()
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

fn finish(verdict: u32) -> sock_filter {
    instruction(BPF_RET | BPF_K, verdict, 0, 0)
}

#[expect(clippy::cast_possible_truncation, reason = "libc gives these 16-bit codes a wider type")]
fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a filter as the kernel would, on a call whose first argument is `argument`.
    fn run(filter: &[sock_filter], arch: u32, number: u32, argument: u64) -> u32 {
        let words = [number, arch, 0, 0, low_bits(argument), low_bits(argument >> 32)];
        let (mut at, mut loaded) = (0, 0);
        loop {
            let sock_filter { code, jt, jf, k } = filter[at];
            let jump = |holds| usize::from(if holds { jt } else { jf });
            at += 1 + match u32::from(code) {
                BPF_RET => return k,
                code if code == BPF_LD | BPF_ABS => {
                    loaded = words[k as usize / 4];
                    0
                }
                code if code == BPF_JMP | BPF_JEQ => jump(loaded == k),
                code if code == BPF_JMP | BPF_JGE => jump(loaded >= k),
                code if code == BPF_JMP | BPF_JSET => jump(loaded & k != 0),
                _ => k as usize,
            };
        }
    }

    #[test]
    fn each_call_gets_its_own_action_even_past_the_reach_of_a_short_jump() {
        let filter = compile(
            (1..400).map(|number| (i64::from(number) * 2, FilterAction::Fail(number))).collect(),
        );
        let errno = |number| run(&filter, AUDIT_ARCH, number, 0) - libc::SECCOMP_RET_ERRNO;
        for number in 1..400 {
            assert_eq!(
                (errno(number * 2), errno(number * 2 + 1)),
                (number, libc::ENOSYS.cast_unsigned())
            );
        }
        assert_eq!(run(&filter, AUDIT_ARCH + 1, 2, 0), libc::SECCOMP_RET_KILL_PROCESS);
    }

    #[test]
    fn tests_read_the_bits_that_they_say() {
        let allows = |test, argument| {
            let action = FilterAction::If {
                argument: 0,
                test,
                then: &FilterAction::Allow,
                otherwise: &FilterAction::Notify,
            };
            run(&compile(vec![(1, action)]), AUDIT_ARCH, 1, argument) == libc::SECCOMP_RET_ALLOW
        };
        assert!(allows(Test::IsNull, 0) && !allows(Test::IsNull, 1 << 32));
        assert!(allows(Test::HasAnyBit(6), 4) && !allows(Test::HasAnyBit(6), 9));
        assert!(allows(Test::IsOneOf(&[3, 5]), 5 | 1 << 32) && !allows(Test::IsOneOf(&[3, 5]), 4));
    }
}
