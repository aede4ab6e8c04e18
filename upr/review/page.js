// Names only ever go into textContent and value, so they stay text.
const element = (id) => document.getElementById(id);
const search = document.querySelector("#search input");
let state, busy = false;

const noneOfTheAbove = () => state.labels.length - 1;
const labelText = (label) => (label === noneOfTheAbove() ? "None of the above" : state.labels[label]);

function errorText(figures) {
  const [low, high] = figures.test_error_interval.map((end) => end.toFixed(1));
  const percent = ((100 * figures.test_errors) / figures.images).toFixed(1);
  return `${percent}% (${figures.test_errors} of ${figures.images}; 95% interval ${low} to ${high})`;
}

function choice(label, index) {
  const button = document.createElement("button"), key = document.createElement("kbd");
  key.textContent = index + 1;
  button.append(key, labelText(label));
  button.onclick = () => answer(label);
  return button;
}

function show() {
  const question = state.question;
  document.querySelector("main").hidden = !question;
  element("message").textContent = question ? "" : "There is nothing left to ask.";
  element("progress").textContent = `${state.answered} answered, and ${state.left} left in this round`;
  element("figures").textContent =
    `Cross-validated error: ${errorText(state.figures)}. At the start: ${errorText(state.first_figures)}.`;
  if (!question) return;
  element("picture").src = `picture/${question.row}`;
  element("path").textContent = question.path;
  element("reason").textContent = question.reason;
  element("guess").textContent = labelText(question.guess);
  element("choices").replaceChildren(...question.choices.map(choice));
  element("classes").replaceChildren(...state.labels.slice(0, -1).map((label) => new Option("", label)));
  element("search").hidden = question.choices.length === noneOfTheAbove();
  element("undo").disabled = !state.can_undo;
  search.value = "";
  document.activeElement.blur();
}

async function request(address, body) {
  if (busy) return false;
  busy = true;
  try {
    const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(address, body ? options : {});
    const content = await response.json();
    if (!response.ok) throw new Error(content.error);
    if (content.labels) {
      state = content;
      show();
    }
    return true;
  } catch (error) {
    element("message").textContent = `That did not go through (${error.message}). Earlier answers are safe.`;
    return false;
  } finally {
    busy = false;
  }
}

function answer(label) {
  if (busy || !state?.question) return;
  if (state.left === 1) element("message").textContent = "Fitting again…";
  request("answer", { row: state.question.row, label });
}

const actions = {
  accept: () => answer(state.question?.guess),
  none: () => answer(noneOfTheAbove()),
  skip: () => answer(null),
  undo: () => request("undo", {}),
  finish: async () => {
    if (!(await request("finish", {}))) return;
    document.querySelector("main").hidden = element("finish").hidden = busy = true;
    element("message").textContent = "The model is being saved, and the terminal will say when. You can close this tab.";
  },
};
for (const [id, action] of Object.entries(actions)) element(id).onclick = action;

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || !state) return;
  if (event.target === search) {
    if (event.key === "Escape") search.blur();
    if (event.key === "Enter" && state.labels.includes(search.value)) answer(state.labels.indexOf(search.value));
    return;
  }
  if (event.key === "Enter" && event.target.tagName === "BUTTON") return;
  const keys = { enter: actions.accept, n: actions.none, s: actions.skip, u: actions.undo, "/": () => search.focus() };
  const picked = state.question?.choices[event.key - 1];
  const action = picked === undefined ? keys[event.key.toLowerCase()] : () => answer(picked);
  if (!action) return;
  event.preventDefault();
  action();
};

request("state");
