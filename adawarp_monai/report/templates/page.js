"use strict";
const pictures = JSON.parse(document.getElementById("pictures").textContent);
const sliders = document.querySelectorAll("input[data-group]");

function show(slider) {
  const group = slider.dataset.group;
  slider.nextElementSibling.value = slider.dataset.numbers.split(" ")[slider.value];
  for (const image of document.querySelectorAll(`img[data-group="${group}"]`)) {
    image.src = pictures[group][image.dataset.layer][slider.value];
  }
}
sliders.forEach((slider) => slider.addEventListener("input", () => show(slider)));

function whileChecked(id, milliseconds, step) {
  const box = document.getElementById(id);
  if (box) setInterval(() => box.checked && step(), milliseconds);
}

const blend = document.getElementById("blend");
const applyBlend = () => document.body.style.setProperty("--blend", blend.value);
blend?.addEventListener("input", applyBlend);
whileChecked("flicker", 500, () => {
  blend.value = blend.value < 0.5 ? 1 : 0;
  applyBlend();
});

whileChecked("play", Math.max(50, 1500 / (Number(sliders[0]?.max) + 1)), () => {
  const [frame] = sliders;
  frame.value = (Number(frame.value) + 1) % (Number(frame.max) + 1);
  show(frame);
});
