"use strict";
const model = JSON.parse(document.getElementById("model").textContent);
const form = document.querySelector("form");
const inputs = [...form.querySelectorAll("input, select")];
const output = document.getElementById("prediction");
const remark = document.getElementById("remark");

// A number, days from 1970-01-01, or what a level adds. NaN where there is none.
function read(field, input) {
  if (field.type === "select") return field.effects[input.selectedIndex];
  if (input.validity.badInput) return NaN;
  const value = input.valueAsNumber / (field.type === "number" ? 1 : 86400000);
  return Number.isNaN(value) || field.sentinels.includes(value) ? field.fill ?? NaN : value;
}

function predict(values) {
  let margin = model.level;
  for (const { coefficient, columns, anchor } of model.products) {
    margin += coefficient * (columns.reduce((product, j) => product * values[j], 1) - anchor);
  }
  model.fields.forEach((field, j) => { if (field.type === "select") margin += values[j]; });
  return margin;
}

function update() {
  const values = model.fields.map((field, j) => read(field, inputs[j]));
  const named = (test) => model.fields.filter(test).map((field) => field.name).join(", ");
  const empty = named((_, j) => Number.isNaN(values[j]));
  const margin = predict(values);
  if (empty || !Number.isFinite(margin)) {
    output.textContent = output.dataset.value = "";
    remark.textContent = empty ? `Enter a value for ${empty}.` : "The result is too large.";
    return;
  }
  const result = model.classes ? 1 / (1 + Math.exp(-margin)) : margin;
  output.dataset.value = result;
  output.textContent = Math.abs(result) < 1e9 ? Number(result.toPrecision(12)) : result;
  const outside = named(({ range }, j) => range && (values[j] < range[0] || values[j] > range[1]));
  const filled = named((field, j) => field.fill === values[j]);
  remark.textContent = [
    model.classes && `The likelier class is ${model.classes[margin >= 0 ? 1 : 0]}.`,
    filled && `The mean is used for ${filled}.`,
    outside && `Outside the range that was fitted: ${outside}.`,
  ].filter(Boolean).join(" ");
}

form.addEventListener("input", update);
form.addEventListener("submit", (event) => event.preventDefault());
window.addEventListener("pageshow", update);
