# The small char-CNN of Zhang, Zhao and LeCun (2015) on Yahoo! Answers.
# `yahoo_answers` is a folder with the authors' files if there is one, and else the copy on the hub.
command: train
data: [yahoo_answers]
model: charcnn
name: yahoo_answers_charcnn
set: {size: small, recipe: paper, epochs: 10, epoch_steps: 10000}
