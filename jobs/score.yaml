# Score a folder of dumps with the champion of `reviews`.
command: score
model: reviews
data: [dumps/]
out: scores/
