// The engine runs no promise jobs during a plain call, so the build lowers `await` onto this class.

type Handler = ((value: unknown) => unknown) | undefined | null;
type Settle = (value?: unknown) => void;

let jobs: (() => void)[] = [];
const unhandled = new Set<QueuedPromise>();

export const queueMicrotask = (job: () => void): void => void jobs.push(job);

/** Throws the first rejection that nothing has handled, as Node does. */
export function runJobs(): void {
  while (jobs.length > 0) {
    const due = jobs;
    jobs = [];
    due.forEach((job) => job());
  }
  for (const promise of unhandled) throw promise.value;
}

export class QueuedPromise {
  state: "pending" | "fulfilled" | "rejected" = "pending";
  value: unknown;
  private waiting: (() => void)[] = [];

  constructor(start: (resolve: Settle, reject: Settle) => void) {
    let isDecided = false;
    const once =
      (settle: Settle): Settle =>
      (value) => {
        if (!isDecided) settle(((isDecided = true), value));
      };
    const reject = once((error) => this.settle("rejected", error));
    try {
      start(
        once((value) => this.follow(value)),
        reject,
      );
    } catch (error) {
      reject(error);
    }
  }

  private follow(value: unknown): void {
    if (typeof (value as QueuedPromise | undefined)?.then !== "function")
      return this.settle("fulfilled", value);
    queueMicrotask(() =>
      (value as QueuedPromise).then(
        (inner) => this.follow(inner),
        (error) => this.settle("rejected", error),
      ),
    );
  }

  private settle(state: "fulfilled" | "rejected", value: unknown): void {
    [this.state, this.value] = [state, value];
    if (state === "rejected" && this.waiting.length === 0) unhandled.add(this);
    this.waiting.splice(0).forEach(queueMicrotask);
  }

  then(onValue?: Handler, onError?: Handler): QueuedPromise {
    unhandled.delete(this);
    return new QueuedPromise((resolve, reject) => {
      const react = () => {
        const [handler, passOn] =
          this.state === "fulfilled" ? [onValue, resolve] : [onError, reject];
        try {
          if (handler) resolve(handler(this.value));
          else passOn(this.value);
        } catch (error) {
          reject(error);
        }
      };
      if (this.state === "pending") this.waiting.push(react);
      else queueMicrotask(react);
    });
  }

  catch = (onError: Handler): QueuedPromise => this.then(undefined, onError);
  finally = (task: () => unknown): QueuedPromise => this.then(task, task).then(() => this);

  static resolve = (value?: unknown): QueuedPromise =>
    value instanceof QueuedPromise ? value : new QueuedPromise((resolve) => resolve(value));
  static reject = (error: unknown): QueuedPromise =>
    new QueuedPromise((_, reject) => reject(error));
  static race = (all: Iterable<unknown>): QueuedPromise =>
    new QueuedPromise((resolve, reject) =>
      [...all].forEach((one) => QueuedPromise.resolve(one).then(resolve, reject)),
    );
  static allSettled = (all: Iterable<unknown>): QueuedPromise =>
    QueuedPromise.all(
      [...all].map((one) =>
        QueuedPromise.resolve(one).then(
          (value) => ({ status: "fulfilled", value }),
          (reason) => ({ status: "rejected", reason }),
        ),
      ),
    );

  static all(all: Iterable<unknown>): QueuedPromise {
    const values = [...all];
    let left = values.length;
    return new QueuedPromise((resolve, reject) => {
      if (left === 0) resolve(values);
      values.forEach((one, index) =>
        QueuedPromise.resolve(one).then(
          (value) => ((values[index] = value), --left === 0 && resolve(values)),
          reject,
        ),
      );
    });
  }
}
