const { fields, classes } = JSON.parse(document.getElementById("model").textContent);
const form = document.querySelector("form");
const inputs = [...form.querySelectorAll("input, select")];
const outputs = [...form.querySelectorAll("output")];
const remark = document.getElementById("remark");

function finite(value) {
  if (!Number.isFinite(value)) throw new RangeError();
  return value;
}

// Text is parsed here, since a browser's own number field reads 0,5 by its locale, or as 5.
// Either mark starts the decimals, unless it may as well group thousands, as in 1,650.
function parseNumber(text, commaDecimals) {
  const grouped = /^[-+]?[1-9]\d{0,2}([.,])\d{3}$/.exec(text);
  if (grouped && (grouped[1] === ",") !== commaDecimals) return NaN;
  const value = /^[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i.test(text) && +text.replace(",", ".");
  return Number.isFinite(value) ? value : NaN;
}

function parseDuration(text) {
  const [, minus, h, m, s = 0] = /^(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$/.exec(text) ?? [];
  return (minus ? -1 : 1) * (h * 3600 + m * 60 + +s) / 86400;
}

// A number, days, or a level's place. Null where the field is empty, and NaN where unreadable.
function read(field, input) {
  if (field.type === "select") return input.selectedIndex;
  if (input.validity.badInput) return NaN;
  const text = input.value.normalize("NFKC").replace("−", "-").trim();
  if (!text) return null;
  const value = field.type === "number" ? parseNumber(text, field.comma)
    : field.type === "duration" ? parseDuration(text) : input.valueAsNumber / 86400000;
  return field.sentinels.includes(value) ? null : value;
}

function show(results, sentences) {
  outputs.forEach((output, k) => {
    const result = output.dataset.value = results[k] ?? "";
    output.textContent = result && Math.abs(result) < 1e9 ? Number(result.toPrecision(12)) : result;
  });
  remark.textContent = sentences.filter(Boolean).join(" ");
}

function update() {
  const typed = fields.map((field, j) => read(field, inputs[j]));
  const values = typed.map((value, j) => value ?? fields[j].fill);
  const named = (test) => fields.filter(test).map((field) => field.name).join(", ");
  const empty = named((_, j) => values[j] === null);
  const unreadable = named((_, j) => Number.isNaN(values[j]));
  if (empty || unreadable) {
    return show([], [
      empty && `Enter a value for ${empty}.`,
      unreadable && `Cannot read ${unreadable}. Type it like its range, with no thousands separator.`,
    ]);
  }
  let results;
  try {
    results = evaluate(values).map(finite);
  } catch {
    return show([], ["The result is too large, or the equation has no value here."]);
  }
  const chances = results.length > 1 ? results : [1 - results[0], results[0]];
  const outside = named(({ range }, j) => range && (values[j] < range[0] || values[j] > range[1]));
  const filled = named((_, j) => typed[j] === null);
  show(results, [
    classes && `The likelier class is ${classes[chances.lastIndexOf(Math.max(...chances))]}.`,
    filled && `The mean is used for ${filled}.`,
    outside && `Outside the range that was fitted: ${outside}.`,
  ]);
}

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
window.addEventListener("pageshow", update);
