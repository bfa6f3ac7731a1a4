// Makes a picture live. Python draws it, and this adds a token's card, forking and the keyboard.
// A model's text enters the page here only as a text node.

const HOVER_MS = 220;
const UNSURE = 0.6;
const HINT = "Click a token to fork. Keys: ← → token, Shift: next unsure, ↓ choose, or type";

function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

const tokensIn = (node) => [...node.querySelectorAll(".tokens span")];
const spelled = (text) => text.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥");
const percent = (p) => `${p >= 0.001 ? (100 * p).toFixed(1) : "<0.1"}%`;
const isUnsure = (token) => parseFloat(token.style.getPropertyValue("--p")) < UNSURE;

function placeOf(token) {
  const block = token.closest(".tokens"), all = tokensIn(block);
  let index = all.indexOf(token);
  while (index && !all[index - 1].textContent) index--; // to a character's first byte
  return { path: +block.dataset.path, position: +block.dataset.start + index };
}

function render({ model, el }) {
  const waiting = new Map();
  let root, cursor, card, timer, known, isPinned, isBusy, isLive;
  let lastLookUp = Promise.resolve();

  function ask(request, onText) {
    const id = Math.random();
    model.send({ ...request, id });
    return new Promise((resolve) => waiting.set(id, { resolve, onText }));
  }

  function hear(reply) {
    const request = waiting.get(reply.id); // another view of this widget may have asked
    if ("written" in reply) return request?.onText(reply.written);
    waiting.delete(reply.id);
    request?.resolve(reply);
  }

  function draw() {
    const scrolled = root?.querySelector(".texts").scrollTop;
    const opened = [...el.querySelectorAll(".path[open]")].map((path) => path.dataset.index);
    el.innerHTML = model.get("_html");
    el.append(make("style", {}, `.${model.get("_copy_id")} { display: none; }`));
    [root, known, cursor, card, isPinned] = [el.querySelector(".decoding"), new Map()];
    for (const index of opened) member(index)?.setAttribute("open", "");
    if (isLive) addControls();
    root.querySelector(".texts").scrollTop = scrolled;
  }

  function addControls() {
    root.classList.add("live");
    root.dataset.lmSuppressShortcuts = "true"; // or JupyterLab would take the keys
    for (const block of root.querySelectorAll(".tokens")) block.tabIndex = 0;
    for (const round of root.querySelectorAll(".round")) addEditor(round);
    const legend = root.querySelector(".legend");
    legend.append(make("span", { className: "hint", role: "status" }, HINT));
    if (model.get("_forks")) {
      legend.append(make("button", { onclick: () => isBusy || ask({ type: "undo" }) }, "Undo"));
    }
  }

  const member = (index) => root.querySelector(`[data-index="${index}"]`);

  // Only the box scrolls, so that the vote stays in sight.
  function reveal(node, box = root.querySelector(".texts")) {
    const inner = node.getBoundingClientRect(), outer = box.getBoundingClientRect();
    const [above, below] = [inner.top - outer.top - 30, inner.bottom - outer.bottom + 30];
    box.scrollTop += above < 0 ? above : Math.min(above, Math.max(0, below));
  }

  function showMember(index) {
    member(index).setAttribute("open", "");
    reveal(member(index));
  }

  // A token's card

  function close() {
    clearTimeout(timer);
    cursor?.classList.remove("cursor");
    const block = card?.contains(document.activeElement) && cursor.closest(".tokens");
    if (block) block.focus({ preventScroll: true });
    card?.remove();
    card = isPinned = null;
  }

  async function open(token, pin) {
    close();
    [cursor, isPinned] = [token, pin];
    token.classList.add("cursor");
    token.removeAttribute("title");
    const place = placeOf(token), list = make("div", { className: "muted" }, "…");
    const input = make("textarea", { rows: 1, placeholder: "Or type, and press Enter" });
    input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      // A word's token begins with its space, which nobody thinks to type.
      const space = /^ \S/.test(token.textContent) && /^[\p{L}\p{N}+*/=($-]/u.test(input.value);
      forkAt(token, input.value ? (space ? " " : "") + input.value : null);
    };
    const title = make("div", { className: "muted" }, `path=${place.path}, position=${place.position}`);
    const own = (card = make("div", { className: "card", role: "dialog" }, title, list, input));
    own.ariaLabel = "Alternatives";
    root.append(own);
    position();

    // One look-up at a time, and none for a card that has closed meanwhile.
    const key = `${place.path} ${place.position}`, cache = known;
    await (lastLookUp = lastLookUp.then(async () => {
      if (card === own && !cache.has(key)) cache.set(key, await ask({ type: "alternatives", ...place }));
    }));
    if (card !== own) return;
    const { tokens, error } = cache.get(key);
    list.replaceWith(...(tokens?.map((one) => choice(token, one)) ?? [error]));
    position();
  }

  function choice(token, { text, prob, token_id, path }) {
    const { kind, first } = root.dataset, isNew = path === null;
    const button = make(
      "button",
      { className: isNew ? "" : "taken" },
      make("samp", {}, spelled(text)),
      make("span", { className: "muted" }, isNew ? "" : `${kind} ${path + +first}`),
      percent(prob),
    );
    button.style.setProperty("--share", `${100 * prob}%`);
    button.onclick = () => (isNew ? forkAt(token, token_id) : (close(), showMember(path)));
    return button;
  }

  function position() {
    if (!card) return;
    const frame = root.getBoundingClientRect(), [token = frame] = cursor.getClientRects();
    const fits = token.bottom + card.offsetHeight <= frame.bottom;
    const top = fits ? token.bottom + 2 : token.top - card.offsetHeight - 2;
    card.style.top = `${Math.max(0, top - frame.top)}px`;
    card.style.left = `${Math.min(token.left - frame.left, frame.width - card.offsetWidth)}px`;
  }

  // Forking

  function forkAt(token, text) {
    const all = tokensIn(token.closest(".tokens")), output = make("output");
    token.before(output);
    fork({ ...placeOf(token), text }, output, all.slice(all.indexOf(token)));
  }

  async function fork(request, output, replaced = []) {
    if (isBusy) return output.remove();
    close();
    isBusy = true;
    const before = root, count = root.querySelectorAll("[data-index]").length;
    for (const token of replaced) token.classList.add("replaced");
    const { error } = await ask({ type: "fork", ...request }, (text) => {
      output.append(text);
      reveal(output.appendChild(make("wbr")));
    });
    isBusy = false;
    output.remove();
    for (const token of replaced) token.classList.remove("replaced");
    if (error) {
      Object.assign(root.querySelector(".hint"), { className: "hint failed", textContent: error });
      return;
    }
    if (root === before) await new Promise((drawn) => model.on("change:_html", drawn));
    if (!member(count)) return; // a node of the user's may have dropped it
    showMember(count);
    member(count).querySelector(".tokens").focus({ preventScroll: true });
    close();
  }

  function addEditor(round) {
    const summary = round.querySelector(".summary .text");
    const button = make("button", {}, summary ? "Edit the summary" : "Retry with a note");
    button.onclick = () => {
      const editor = make("textarea", { rows: 3, value: summary?.textContent ?? "" });
      editor.ariaLabel = "Summary";
      summary ? summary.replaceWith(editor) : button.before(editor);
      editor.focus();
      button.textContent = "Rerun";
      button.onclick = () => {
        const output = button.parentNode.appendChild(make("p")).appendChild(make("output"));
        fork({ path: +round.dataset.index, summary: editor.value }, output);
      };
    };
    round.firstElementChild.append(button);
  }

  // The mouse and the keyboard

  function on(name, handle) {
    const listener = (event) => isLive && !isBusy && handle(event, event.target);
    el.addEventListener(name, listener, name === "scroll");
  }

  on("mouseover", (event, target) => {
    clearTimeout(timer);
    if (isPinned || target.closest(".card")) return;
    const token = target.closest(".tokens span");
    timer = setTimeout(() => (token ? open(token, false) : close()), HOVER_MS);
  });
  on("mouseleave", () => isPinned || close());
  on("scroll", position);
  on("click", (event, target) => {
    if (target.matches(".tokens span") && getSelection().isCollapsed) open(target, true);
    else if (target.closest(".card")) isPinned = Boolean(card);
    else close();
    if (target.dataset.member) showMember(target.dataset.member);
  });
  on("focusin", (event, target) => {
    const comesBack = card?.contains(event.relatedTarget);
    if (!target.matches(".tokens:focus-visible") || comesBack) return;
    const token = target.contains(cursor) ? cursor : tokensIn(target)[0];
    if (token) open(token, true);
  });
  on("focusout", (event) => event.relatedTarget && !el.contains(event.relatedTarget) && close());
  for (const name of ["mouseover", "focusin"]) {
    on(name, (event, target) => {
      const mark = root.querySelector(`.q${target.closest("[data-quote]")?.dataset.quote}`);
      if (mark) reveal(mark, root.querySelector(".sources"));
    });
  }

  on("keydown", (event, target) => {
    const { key } = event, isOnText = target.matches(".tokens");
    if (key === "Tab" || event.ctrlKey || event.metaKey) return;
    if (!isOnText && !target.closest(".card")) return;
    event.stopPropagation();
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 }[key];
    if (key === "Escape") close();
    else if (isOnText && /Left|Right/.test(key)) moveCursor(target, step, event.shiftKey);
    else if (step && /Up|Down/.test(key) && card) {
      const stops = [...card.querySelectorAll("button, textarea")];
      stops.at((isOnText ? Math.min(step, 0) : stops.indexOf(target) + step) % stops.length).focus();
    } else {
      if (key.length === 1 || (isOnText && key === "Enter")) card?.querySelector("textarea").focus();
      if (!isOnText || key !== "Enter") return;
    }
    event.preventDefault();
  });

  function moveCursor(block, step, onlyUnsure) {
    const shown = [...root.querySelectorAll(".tokens:not(details:not([open]) *)")];
    const all = shown.flatMap(tokensIn).filter((token) => token.textContent || token.matches(".end"));
    if (step < 0) all.reverse();
    const rest = block.contains(cursor) ? all.slice(all.indexOf(cursor) + 1) : tokensIn(block);
    const next = rest.find((token) => !onlyUnsure || isUnsure(token));
    if (!next) return;
    next.closest(".tokens").focus({ preventScroll: true });
    reveal(next);
    open(next, true);
  }

  model.on("msg:custom", hear);
  model.on("change:_html", draw);
  draw();
  // A saved widget has no kernel to answer, and stays a picture.
  ask({ type: "hello" }).then(() => {
    isLive = true;
    addControls();
  });
  return () => {
    model.off("msg:custom", hear);
    model.off("change:_html", draw);
  };
}

export default { render };
