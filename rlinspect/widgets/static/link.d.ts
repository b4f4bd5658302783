// How a view's JavaScript reaches its Python component. messages.d.ts has each one's messages.

interface Messages {
  parts: object;
  requests: object;
  children: object;
}

interface Link<M extends Messages> {
  /** Calls the listener now, and whenever the part changes. A part is null until it is published. */
  watch<P extends keyof M["parts"]>(part: P, listener: (payload: M["parts"][P] | null) => unknown): void;
  /** Calls the component's `on_<action>`, and resolves when that has returned. */
  send<A extends keyof M["requests"]>(
    action: A,
    ...args: {} extends M["requests"][A] ? [M["requests"][A]?] : [M["requests"][A]]
  ): Promise<void>;
  child<C extends keyof M["children"]>(name: C): Link<M["children"][C] & Messages>;
  /** Runs an update now, or after the click that is under way. */
  whenStill(update: () => void): void;
  onClose(cleanup: () => void): void;
}

/** What table.js needs of a component. */
interface TableMessages {
  parts: { table: TablePage };
  requests: Pick<FrameTable["requests"], "filter" | "sort" | "page">;
  children: object;
}

/** The element that `h` makes from a spec such as "input.slider". */
type ElementOf<Spec extends string> = Spec extends `${infer Tag}.${string}`
  ? ElementOf<Tag>
  : Spec extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Spec]
    : HTMLDivElement;
