// `make messages` writes this file from the types in the views' Python files.

interface DashboardRequest {
  id: string;
  view: string | null;
  action: string;
  arguments: Record<string, any>;
  follows: boolean;
}

interface Shell {
  views: Array<[string, string | null]>;
  tab: string;
  lags: boolean;
  pending: Array<string>;
}

interface Counts {
  title: string;
  live: boolean;
  state: string;
  facts: Array<[string, string]>;
}

interface HeaderView {
  parts: {
    counts: Counts;
    findings: [number, string];
    problems: Array<[string, string]>;
  };
  requests: {
    findings: Record<string, never>;
  };
  children: {};
}

interface ShownRun {
  status: string;
  facts: Array<string>;
  actions: Array<string>;
  done: number;
  goal: number | null;
  error: [string, string] | null;
}

interface RunView {
  parts: {
    shown: ShownRun;
  };
  requests: {
    pause: Record<string, never>;
    resume: Record<string, never>;
    step: Record<string, never>;
    stop: Record<string, never>;
    train: { iterations?: string };
  };
  children: {};
}

interface Sides {
  trials: Array<[number, string]>;
  chosen: Array<number>;
  verdict: string;
  code: string;
}

interface Heading {
  name: string;
  numeric: boolean;
  editable: boolean;
}

interface TableRow {
  key: any;
  cells: Array<string>;
  exact: Record<string, string>;
  selected: boolean;
  muted: boolean;
}

interface TablePage {
  columns: Array<Heading>;
  hidden_columns: number;
  rows: Array<TableRow>;
  start: number;
  page: number;
  pages: number;
  total: number;
  sort: string | null;
  descending: boolean;
  query: string;
  error: string;
}

interface FrameTable {
  parts: {
    table: TablePage;
  };
  requests: {
    filter: { query: string };
    page: { page: number };
    pick: { key: number };
    sort: { column: string };
  };
  children: {};
}

interface Moment {
  time: number;
  sides: Array<[string | null, string, string]>;
  render: string | null;
}

interface OpenPair {
  first: number;
  last: number;
  cursor: number;
  parts_at: number | null;
  sides: Array<[string, string, string]>;
}

interface PairPlot {
  figure: Record<string, any>;
  columns: Array<string>;
  column: string;
  agents: Array<[number, string]>;
  agent: number;
}

interface PairPanel {
  parts: {
    moment: Moment;
    pair: OpenPair;
    plot: PairPlot;
  };
  requests: {
    agent: { index: number };
    column: { name: string };
    moment: { time: number };
    render: { time: number };
  };
  children: {};
}

interface PairsView {
  parts: {
    sides: Sides;
  };
  requests: {
    choose: { chosen: Array<number> };
  };
  children: {
    seeds: FrameTable;
    pair: PairPanel;
  };
}

interface ExportBar {
  episodes: number;
  steps: number;
  kinds: Array<[string, string]>;
  kind: string;
  name: string;
  code: string;
  result: string;
}

interface TypedArray {
  dtype: string;
  bdata: string;
}

interface SelectionMarks {
  x: TypedArray;
  y: TypedArray;
}

interface Overview {
  figure: Record<string, any>;
  metric: string;
  metrics: Array<string>;
  empty: string | null;
}

interface Trial {
  id: string;
  name: string;
  hyperparameters: string;
}

interface Trials {
  trials: Array<Trial>;
  chosen: string;
}

interface ShownAgent {
  name: string;
  color: string;
  episode_return: string;
}

interface OpenEpisode {
  opening: number;
  grown: boolean;
  id: string;
  short_id: string;
  facts: Array<string>;
  first: number;
  last: number;
  cursor: number;
  agents: Array<ShownAgent>;
  agent_count: number;
}

interface EpisodePlot {
  opening: number;
  figure: Record<string, any>;
  channels: Array<[string, boolean]>;
  agents: Array<number>;
}

interface Picture {
  opening: number;
  time: number;
  source: string;
  url: string | null;
  note: string;
}

interface Remark {
  kind: "error" | "notice";
  headline: string;
  detail: string;
  alone: boolean;
}

interface Cells {
  dtype?: string;
  bdata?: string;
  is_bool?: boolean;
  is_whole?: boolean;
  present?: TypedArray;
  texts?: Array<string | null>;
}

interface StepValues {
  opening: number;
  time: Cells;
  t: Cells;
  agent: Cells;
  columns: Array<[string, Cells]>;
  first: number;
  last: number | null;
  hidden: number;
}

interface Explanation {
  t: number;
  target: "action" | "value";
  bars: Record<string, any> | null;
  images: Array<[string, string]>;
}

interface Offer {
  buttons: Record<string, string>;
  last: number;
}

interface Control {
  name: string;
  low: number;
  high: number;
  whole: boolean;
}

interface OpenBranch {
  start: number;
  t: number;
  controls: Array<Control>;
  agents: Array<[number, string]>;
  agent: number;
  buttons: Record<string, string>;
  code: string;
  note: string;
}

interface BranchPanel {
  parts: {
    branch: OpenBranch;
    outcomes: Record<string, any>;
  };
  requests: {
    add: Record<string, never>;
    agent: { index: number };
    close: Record<string, never>;
    hand_back: Record<string, never>;
    sample: Record<string, never>;
    take: { values: Array<number> };
  };
  children: {
    pair: PairPanel;
  };
}

interface WhatIfPanel {
  parts: {
    code: string;
    explanation: Explanation;
    offer: Offer;
  };
  requests: {
    branch: { t: number };
    explain: { t: number; target?: "action" | "value" };
    hide: Record<string, never>;
    render: { t: number };
  };
  children: {
    branch: BranchPanel;
  };
}

interface EpisodePanel {
  parts: {
    episode: OpenEpisode;
    figure: EpisodePlot;
    picture: Picture;
    pictures: Array<string>;
    remark: Remark;
    values: StepValues;
  };
  requests: {
    agent: { index: number; shown: boolean };
    picture: { time: number; source: string };
    tick: { name: string; shown: boolean };
    values: { time: number };
    zoom: { span?: [number, number] };
  };
  children: {
    what_if: WhatIfPanel;
  };
}

interface EpisodesView {
  parts: {
    export: ExportBar;
    marks: SelectionMarks;
    overview: Overview;
    table: TablePage;
    trials: Trials;
    waiting: number;
  };
  requests: {
    box: { x: Array<number>; y: Array<number>; traces: Array<string> };
    clear: Record<string, never>;
    export: { name: string; typed?: boolean };
    export_kind: { kind: string };
    filter: { query: string };
    metric: { name: string };
    page: { page: number };
    pick: { key: number; mode?: "only" | "toggle" | "range"; reveal?: boolean };
    pin: { pinned: boolean };
    relist: Record<string, never>;
    select_all: Record<string, never>;
    sort: { column: string };
    trial: { trial: string };
  };
  children: {
    panel: EpisodePanel;
  };
}

interface ShownIteration {
  number: number;
  episodes: number;
  listed: number;
  batches: number;
  findings: Array<[string, string]>;
}

interface Panels {
  figure: Record<string, any> | null;
  shown: Array<string>;
  others: Array<string>;
  empty: string;
}

interface TrainingView {
  parts: {
    iteration: ShownIteration;
    panels: Panels;
  };
  requests: {
    add: { name: string };
    batch: Record<string, never>;
    pick: { iteration: number };
    remove: { name: string };
    select: Record<string, never>;
  };
  children: {
    episodes: FrameTable;
  };
}

interface Matrix {
  modules: Array<string>;
  cells: Array<Array<[number, number, number] | null>>;
  hidden: number;
  query: string;
}

interface MatchupsView {
  parts: {
    matrix: Matrix;
  };
  requests: {
    filter: { query: string };
    games: { row: number; column: number };
  };
  children: {};
}

interface BatchChoices {
  batches: Array<[number, string]>;
  batch: number;
  modules: Array<string>;
  module: number;
  rows: string;
  traced: boolean;
}

interface RowPanel {
  parts: {
    episode: OpenEpisode;
    figure: EpisodePlot;
    picture: Picture;
    pictures: Array<string>;
    remark: Remark;
    values: StepValues;
  };
  requests: {
    agent: { index: number; shown: boolean };
    among_episodes: Record<string, never>;
    close: Record<string, never>;
    picture: { time: number; source: string };
    tick: { name: string; shown: boolean };
    values: { time: number };
    zoom: { span?: [number, number] };
  };
  children: {
    what_if: WhatIfPanel;
  };
}

interface BatchesView {
  parts: {
    choices: BatchChoices;
    distribution: Record<string, any>;
    history: Record<string, any>;
    values: Record<string, any>;
  };
  requests: {
    batch: { number: number };
    module: { index: number };
  };
  children: {
    columns: FrameTable;
    rows: FrameTable;
    panel: RowPanel;
  };
}

interface ReplayControls {
  selected: number;
  episodes: number;
  settable: Array<string>;
  size: number;
  capacity: number;
  alpha: number | null;
  waiting: Array<string>;
}

interface EditHistory {
  edits: Array<[string, string]>;
  earlier: number;
  outcome: string;
}

interface ReplayPlots {
  figures: Record<string, Record<string, any> | null>;
  rows: number;
  undated: number;
}

interface ReplayView {
  parts: {
    controls: ReplayControls;
    history: EditHistory;
    plots: ReplayPlots;
    table: TablePage;
  };
  requests: {
    add: { pin: boolean };
    alpha: { text: string };
    deselect: Record<string, never>;
    edit: { key: string; column: string; text: string };
    filter: { query: string };
    open: { key?: string | null };
    page: { page: number };
    pick: { key: string; mode: "only" | "toggle" | "range" };
    pin: { pinned: boolean };
    prioritize: { enabled: boolean };
    remove: Record<string, never>;
    resize: { text: string };
    select_all: Record<string, never>;
    set: { column: string; text: string };
    sort: { column: string };
    undo: Record<string, never>;
  };
  children: {
    panel: RowPanel;
  };
}

interface DatasetsState {
  problem: string;
  chosen: string | null;
  removable: boolean;
  selected: number;
}

interface DatasetsView {
  parts: {
    state: DatasetsState;
  };
  requests: {
    add: { path: string };
    add_selection: Record<string, never>;
    remove: Record<string, never>;
    retry: Record<string, never>;
  };
  children: {
    sources: FrameTable;
    episodes: FrameTable;
    panel: EpisodePanel;
  };
}

interface ShownFinding {
  code: string;
  severity: string;
  title: string;
  details: Array<[string, string]>;
  open: boolean;
  step: boolean;
  row: boolean;
}

interface FindingsView {
  parts: {
    evidence: Record<string, any>;
    findings: Array<ShownFinding>;
    muted: Array<string>;
  };
  requests: {
    mute: { code: string };
    open: { index: number; code: string };
    row: { index: number; code: string };
    step: { index: number; code: string };
    unmute: { code: string };
  };
  children: {};
}

interface CompareControls {
  presets: Array<[string, string]>;
  preset: string;
  queries: Array<string>;
  agents: Array<[number, string]>;
  agent: number;
  ready: boolean;
  new_steps: number;
  hint: string;
  error: string;
}

interface ComparePlots {
  trajectories: Record<string, any> | null;
  distributions: Record<string, any>;
  across: string;
  axes: Array<string>;
}

interface CompareSummary {
  sides: Array<[string, string, Array<string>]>;
  sample: number | null;
  code: string;
}

interface CompareView {
  parts: {
    controls: CompareControls;
    plots: ComparePlots;
    summary: CompareSummary;
  };
  requests: {
    across: { name: string };
    agent: { code: number };
    filters: { queries: Array<string> };
    open: { episode_id: string; agent: number; t: number };
    preset: { name: string };
    update: Record<string, never>;
  };
  children: {
    differences: FrameTable;
  };
}

interface Box {
  x: [number, number];
  y: [number, number];
  episodes: number;
  code: string;
}

interface MapControls {
  x: string;
  y: string;
  color: string;
  axes: Array<string>;
  colors: Array<string>;
  agents: Array<[number, string]>;
  agent: number;
  limits: [number, number];
  last: number;
  span: number;
}

interface ShownMap {
  figure: Record<string, any>;
  steps: number;
  finals: number;
  valued: number;
  outside: number;
  lacking: number;
  behind: boolean;
  code: string;
}

interface StatesView {
  parts: {
    box: Box;
    controls: MapControls;
    empty: string;
    map: ShownMap;
  };
  requests: {
    agent: { code: number };
    box: { x: Array<any>; y: Array<any>; dragged?: boolean };
    choose: { role: "x" | "y" | "color"; name: string };
    fit: Record<string, never>;
    iterations: { last: number; span: number };
    show: { view: string };
    update: Record<string, never>;
    zoom: { x: Array<number>; y: Array<number> };
  };
  children: {};
}
