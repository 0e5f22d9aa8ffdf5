// The screen of a terminal, as a recorded session draws it. Output can only change the screen's
// cells: every escape sequence for anything else is read and dropped.

/**
 * @typedef {object} Pen
 * @property {string} [color]
 * @property {string} [background]
 * @property {boolean} [isBold]
 * @property {boolean} [isUnderlined]
 * @property {boolean} [isInverse]
 *
 * @typedef {{text: string, pen: Pen}} Cell
 * @typedef {"text" | "escape" | "charset" | "control" | "string"} State
 */

const MAX_COLUMNS = 500;
const MAX_ROWS = 200;
const MAX_SEQUENCE = 100;
const MAX_CELL_LENGTH = 8;
const PALETTE = [
  ...["#1b2129", "#f47067", "#57ab5a", "#c69026", "#539bf5", "#b083f0", "#39c5cf", "#cdd3da"],
  ...["#7d8590", "#ff938a", "#6bc46d", "#daaa3f", "#6cb6ff", "#dcbdfb", "#56d4dd", "#ffffff"],
];
/** What the letters from j to x draw in the character set for lines. */
const LINE_DRAWING = "┘┐┌└┼⎺⎻─⎼⎽├┤┴┬│";
const WIDE =
  /[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\uff00-\uff60]|\p{Emoji_Presentation}/u;
/** @type {Cell} */
const BLANK = { text: " ", pen: {} };

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 * @returns {number}
 */
function clamp(value, least, most) {
  return Math.max(least, Math.min(value, most));
}

/**
 * @param {number} index One of xterm's 256 colours.
 * @returns {string}
 */
function indexedColor(index) {
  if (index < 16) return PALETTE[index];
  const level = (/** @type {number} */ step) => (step ? 55 + 40 * step : 0);
  const cube = [36, 6, 1].map((size) => level(Math.floor((index - 16) / size) % 6));
  return `rgb(${index < 232 ? cube : Array(3).fill(8 + 10 * (index - 232))})`;
}

/**
 * Applies the codes of an SGR sequence. The code that hides text is not obeyed.
 * @param {Pen} before
 * @param {number[]} codes
 * @returns {Pen}
 */
function restyle(before, codes) {
  let pen = { ...before };
  for (let code = codes.shift(); code !== undefined; code = codes.shift()) {
    const tens = Math.floor(code / 10);
    const part = tens === 3 || tens === 9 ? "color" : "background";
    if (code === 0) pen = {};
    else if (code === 1 || code === 22) pen.isBold = code === 1;
    else if (code === 4 || code === 24) pen.isUnderlined = code === 4;
    else if (code === 7 || code === 27) pen.isInverse = code === 7;
    else if (code === 39 || code === 49) pen[part] = undefined;
    else if (code === 38 || code === 48) {
      pen[part] =
        codes.shift() === 5 ? indexedColor(codes.shift() ?? 0) : `rgb(${codes.splice(0, 3)})`;
    } else if ([3, 4, 9, 10].includes(tens)) pen[part] = PALETTE[(code % 10) + (tens > 4 ? 8 : 0)];
  }
  return pen;
}

export class Terminal {
  #columns = 80;
  #rows = 24;
  /** @type {Cell[][]} */
  #lines = this.#blankLines(this.#rows);
  /** @type {Cell[][] | undefined} The main screen, while the alternate one is shown. */
  #covered;
  #x = 0;
  #y = 0;
  #saved = [0, 0];
  /** The first and last row of the region that scrolls. */
  #region = [0, this.#rows - 1];
  /** @type {Pen} */
  #pen = {};
  #drawsLines = false;
  /** @type {State} */
  #state = "text";
  #sequence = "";

  /** @param {number[]} size The columns and the rows. */
  resize(...size) {
    const [columns, rows] = size;
    if (!(columns > 0 && rows > 0)) return;
    this.#columns = Math.min(columns, MAX_COLUMNS);
    this.#rows = Math.min(rows, MAX_ROWS);
    const lost = Math.max(this.#y + 1 - this.#rows, 0);
    this.#lines = this.#fitted(this.#lines.slice(lost));
    this.#region = [0, this.#rows - 1];
    this.#move(this.#x, this.#y - lost);
  }

  /** @param {string} output */
  write(output) {
    for (const character of output) {
      const state = this.#state;
      if (character === "\x1b") this.#state = "escape";
      else if (state === "string")
        this.#state = "\x07\x18\x1a\x9c".includes(character) ? "text" : state;
      else if (character < " ") this.#execute(character);
      else if (state === "text") this.#print(character);
      else if (state === "control" && character < "@") {
        this.#sequence = (this.#sequence + character).slice(0, MAX_SEQUENCE);
      } else {
        this.#state = "text";
        if (state === "escape") this.#escape(character);
        else if (state === "control") this.#control(character);
        else if (this.#sequence === "(") this.#drawsLines = character === "0";
      }
    }
  }

  /** @returns {Cell[][]} Each row, as its stretches of text that share a pen. */
  runs() {
    return this.#lines.map((line) => {
      /** @type {Cell[]} */
      const runs = [];
      for (const { text, pen } of line) {
        const last = runs.at(-1);
        if (last?.pen === pen) last.text += text;
        else runs.push({ text, pen });
      }
      return runs;
    });
  }

  /**
   * @param {number} count
   * @returns {Cell[][]}
   */
  #blankLines(count) {
    return Array.from({ length: count }, () => Array(this.#columns).fill(BLANK));
  }

  /**
   * @param {Cell[][]} lines
   * @returns {Cell[][]}
   */
  #fitted(lines) {
    return this.#blankLines(this.#rows).map((line, y) =>
      line.map((blank, x) => lines[y]?.[x] ?? blank),
    );
  }

  /**
   * @param {number} x
   * @param {number} y
   */
  #move(x, y) {
    this.#x = clamp(x, 0, this.#columns - 1);
    this.#y = clamp(y, 0, this.#rows - 1);
  }

  /**
   * Moves the rows from `top` to the region's end up, or down for a negative count.
   * @param {number} top
   * @param {number} count
   */
  #scroll(top, count) {
    const end = this.#region[1] + 1;
    const moved = clamp(Math.abs(count), 0, end - top);
    this.#lines.splice(count > 0 ? top : end - moved, moved);
    this.#lines.splice(count > 0 ? end - moved : top, 0, ...this.#blankLines(moved));
  }

  #lineFeed() {
    if (this.#y === this.#region[1]) this.#scroll(this.#region[0], 1);
    else this.#y = Math.min(this.#y + 1, this.#rows - 1);
  }

  /** @param {string} character */
  #print(character) {
    const isPlain = character < "\x7f";
    // Controls that reorder text could make a command read as another.
    let text = !isPlain && /[\p{Cc}\p{Bidi_Control}]/u.test(character) ? "\ufffd" : character;
    if (this.#drawsLines) text = LINE_DRAWING[text.charCodeAt(0) - 106] ?? text;
    const before = this.#lines[this.#y][this.#x - 1];
    if (!isPlain && before && /[\p{Mn}\p{Me}\p{Cf}]/u.test(text)) {
      if (before.text.length < MAX_CELL_LENGTH) {
        this.#lines[this.#y][this.#x - 1] = { text: before.text + text, pen: before.pen };
      }
      return;
    }
    const cells = !isPlain && this.#columns > 1 && WIDE.test(text) ? [text, ""] : [text];
    if (this.#x + cells.length > this.#columns) {
      this.#x = 0;
      this.#lineFeed();
    }
    for (const cell of cells) this.#lines[this.#y][this.#x++] = { text: cell, pen: this.#pen };
  }

  /** @param {string} character */
  #execute(character) {
    if (character === "\r") this.#x = 0;
    else if ("\n\v\f".includes(character)) this.#lineFeed();
    else if (character === "\b") this.#move(Math.min(this.#x, this.#columns - 1) - 1, this.#y);
    else if (character === "\t") this.#move(this.#x + 8 - (this.#x % 8), this.#y);
  }

  /** @param {string} final */
  #escape(final) {
    this.#sequence = final === "[" ? "" : final;
    if (final === "[") this.#state = "control";
    else if ("]PX^_".includes(final)) this.#state = "string";
    else if (final < "0") this.#state = "charset";
    else if (final === "7") this.#saved = [this.#x, this.#y];
    else if (final === "8") this.#move(this.#saved[0], this.#saved[1]);
    else if (final === "D") this.#lineFeed();
    else if (final === "E") this.write("\r\n");
    else if (final === "M" && this.#y === this.#region[0]) this.#scroll(this.#y, -1);
    else if (final === "M") this.#move(this.#x, this.#y - 1);
    else if (final === "c") this.write("\x1b[?1047l\x1b[r\x1b[m\x1b(B\x1b[2J");
  }

  /** @param {boolean} isAlternate */
  #switchScreen(isAlternate) {
    if (isAlternate === Boolean(this.#covered)) return;
    [this.#lines, this.#covered] = [
      this.#fitted(this.#covered ?? []),
      isAlternate ? this.#lines : undefined,
    ];
    this.#escape(isAlternate ? "7" : "8");
  }

  /**
   * @param {number} mode 0 erases from the cursor, 1 up to it, and 2 everything.
   * @param {boolean} isScreen Whether the other rows are erased too.
   */
  #erase(mode, isScreen) {
    if (mode > 2) return;
    const blank = { text: " ", pen: { background: this.#pen.background } };
    this.#lines[this.#y].fill(
      blank,
      mode === 0 ? this.#x : 0,
      mode === 1 ? this.#x + 1 : undefined,
    );
    if (!isScreen) return;
    const others = this.#lines.slice(
      mode === 0 ? this.#y + 1 : 0,
      mode === 1 ? this.#y : undefined,
    );
    for (const line of others) line.fill(blank);
  }

  /** @param {string} final */
  #control(final) {
    const codes = this.#sequence.replace("?", "").split(/[;:]/).map(Number);
    if (codes.some((code) => !Number.isInteger(code) || code < 0)) return;
    if (this.#sequence.startsWith("?")) {
      const isOfScreen = codes.some((code) => [47, 1047, 1049].includes(code));
      if (isOfScreen && "hl".includes(final)) this.#switchScreen(final === "h");
      return;
    }
    const [first, second] = codes;
    const count = clamp(first, 1, MAX_COLUMNS);
    const [x, y, line] = [Math.min(this.#x, this.#columns - 1), this.#y, this.#lines[this.#y]];
    const cells = Math.min(count, this.#columns - x);
    /** @type {Record<string, () => unknown>} */
    const actions = {
      A: () => this.#move(x, y - count),
      B: () => this.#move(x, y + count),
      C: () => this.#move(x + count, y),
      D: () => this.#move(x - count, y),
      E: () => this.#move(0, y + count),
      F: () => this.#move(0, y - count),
      G: () => this.#move(count - 1, y),
      H: () => this.#move((second || 1) - 1, count - 1),
      f: () => actions.H(),
      d: () => this.#move(x, count - 1),
      J: () => this.#erase(first, true),
      K: () => this.#erase(first, false),
      L: () => this.#scroll(y, -count),
      M: () => this.#scroll(y, count),
      S: () => this.#scroll(this.#region[0], count),
      T: () => this.#scroll(this.#region[0], -count),
      X: () => line.fill(BLANK, x, x + cells),
      P: () => line.push(...line.splice(x, cells).fill(BLANK)),
      "@": () => line.splice(x, 0, ...line.splice(-cells).fill(BLANK)),
      s: () => this.#escape("7"),
      u: () => this.#escape("8"),
      m: () => {
        this.#pen = restyle(this.#pen, codes);
      },
      r: () => {
        const bottom = Math.min(second || this.#rows, this.#rows) - 1;
        this.#region = [Math.min(count - 1, bottom), bottom];
        this.#move(0, 0);
      },
    };
    actions[final]?.();
  }
}
